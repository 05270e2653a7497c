# @package _global_
# Classes arrive in stages, and nothing guards the earlier ones.
recipe: continual
methods: [continual, mahalanobis, calibration]
train:
  schedule: constant
  lr: 0.02
