# ResNet-10, 4.9M parameters at width 1.
name: resnet10
