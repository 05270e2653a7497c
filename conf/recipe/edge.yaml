# @package _global_
# For devices that cannot hold the full model: the server prunes, and level 1 sites fit detectors.
recipe: edge
methods:
  - dp_descriptors
  - dapperfl
  - contours
  - random_conv
  - random_optics
  - bn_recalibration
  - foogd
  - mahalanobis
  - temperature
  - calibration
dapperfl:
  prune_at: server
  aggregation: coverage
  dar_weight: 0.001
foogd:
  sag_weight: 0.01 # the paper's 0.05 swamps the task's gradient at small or one-sided sites
  refresh_mmd: false
