# @package _global_
# A small network from scratch: Group DRO, DapperFL, FOOGD, DP descriptors and augmentation.
recipe: scratch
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
dapperfl:
  aggregation: coverage # or a heavily weighted narrow site slows every channel that it drops
  # Milder than the paper's, which assume 100 rounds; chosen on source validation data.
  alpha_start: 0.5
  alpha_min: 0
  dar_weight: 0.001
foogd:
  sag_weight: 0.01 # the paper's 0.05 swamps the task's gradient at small or one-sided sites
  refresh_mmd: false
group_dro:
  step_size: 0.05 # or one narrow site in the hardest domain soon holds a third of the weight
  sample: 32
