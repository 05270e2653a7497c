# @package _global_
# A class for each voxel of a CT, an MRI or another volume.
task: segmentation3d
task_methods:
  # They work on 2D images, or on one class for each example.
  drop:
    - dp_descriptors
    - dapperfl
    - contours
    - random_conv
    - random_optics
    - bn_recalibration
    - foogd
    - temperature
    - sliced_wasserstein
data:
  image_size: 128 # of the one slice that `inspect --sheet` shows
  calibration_share: 0
train:
  optimizer: adamw
  lr: 0.005
  batch_size: 2
  weight_decay: 0.01
