# @package _global_
# Classes arrive in stages, and distillation on made images keeps the earlier ones.
recipe: target
methods: [continual, target, mahalanobis, calibration]
train:
  schedule: constant
  lr: 0.02
