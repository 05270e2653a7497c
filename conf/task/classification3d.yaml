# @package _global_
# One label for each CT, MRI or other volume.
task: classification3d
task_methods:
  # They work on 2D images.
  drop:
    - dp_descriptors
    - dapperfl
    - contours
    - random_conv
    - random_optics
    - bn_recalibration
    - foogd
    - sliced_wasserstein
data:
  image_size: 128 # of the one slice that `inspect --sheet` shows
train:
  optimizer: adamw
  lr: 0.002
  batch_size: 8
  weight_decay: 0.01
  class_weights: equal
