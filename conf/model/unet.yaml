# A small U-Net. The default for segmentation and the other targets at every pixel.
name: unet
backbone: unet_encoder
