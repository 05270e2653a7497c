# @package _global_
# DapperFL with its paper's settings, for your own data.
recipe: dapperfl
methods: [dapperfl, bn_recalibration, mahalanobis, calibration]
dapperfl:
  tuning_share: 1
model:
  neck: null
train:
  optimizer: sgd
  epochs: 5
  batch_size: 64
  lr: 0.01
  schedule: constant
  max_grad_norm: null
  weight_decay: 1.0e-5
