# @package _global_
# The default recipe over secure sums, for three sites or more.
defaults:
  - default
  - _self_
recipe: secure
methods:
  - dp_descriptors
  - group_dro
  - dapperfl
  - random_conv
  - bn_recalibration
  - foogd
  - mahalanobis
  - calibration
  - sliced_wasserstein
  - secure_sum
