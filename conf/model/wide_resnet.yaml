# WideResNet-40-2, 2.2M parameters at width 1.
name: wide_resnet
