# @package _global_
# A frozen vision transformer, of which only a linear head is trained and sent.
recipe: linear_probe
methods: [mahalanobis, calibration]
model:
  name: pretrained
  neck: null
data:
  image_size: 168
train:
  optimizer: adamw
  lr: 0.005
  epochs: 1
