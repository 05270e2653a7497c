# The contracting half of that 3D U-Net. The model for classifying volumes.
name: unet3d_encoder
width: 0.25
norm: group
neck: null
