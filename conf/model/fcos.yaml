# FCOS, a one-stage detector. The default for detection.
name: fcos
backbone: resnet10
width: 0.25
