# @package _global_
# Sites run the first layers and the server the rest. Activations and labels leave.
recipe: split
methods: [split, mahalanobis, calibration]
train:
  epochs: 1
