# @package _global_
# Group DRO, DapperFL, FOOGD, DP descriptors and random convolutions together.
recipe: default
methods:
  - dp_descriptors
  - group_dro
  - dapperfl
  - random_conv
  - bn_recalibration
  - foogd
  - mahalanobis
  - calibration
dapperfl:
  aggregation: coverage # or a heavily weighted narrow site slows every channel that it drops
