# @package _global_
# FOOGD with its paper's settings, for your own data.
recipe: foogd
methods: [foogd, mahalanobis, calibration]
foogd:
  schedule: interleaved
model:
  neck: null
train:
  optimizer: sgd
  epochs: 5
  batch_size: 128
  lr: 0.01
  schedule: constant
