# ResNet-18, 11.2M parameters at width 1. The default above 64 pixels.
name: resnet18
