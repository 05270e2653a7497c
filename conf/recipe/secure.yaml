# @package _global_
# The default recipe over secure sums, for three sites or more.
defaults:
  - scratch
  - _self_
recipe: secure
methods:
  - dp_descriptors
  - group_dro
  - dapperfl
  - contours
  - random_conv
  - random_optics
  - bn_recalibration
  - foogd
  - mahalanobis
  - temperature
  - calibration
  - sliced_wasserstein
  - secure_sum
