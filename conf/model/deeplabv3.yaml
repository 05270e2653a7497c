# DeepLabV3 with V3+'s skip, for scenes; coarser than the U-Net.
name: deeplabv3
backbone: resnet10
width: 0.25
