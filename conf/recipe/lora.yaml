# @package _global_
# A frozen vision transformer, with low-rank terms and a head that are trained and sent.
recipe: lora
methods: [lora, mahalanobis, calibration]
model:
  name: pretrained
  neck: null
data:
  image_size: 168
train:
  optimizer: adamw
  lr: 0.002
  epochs: 1
