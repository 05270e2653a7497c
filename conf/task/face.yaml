# @package _global_
# Whether two faces are one person's. Identity heads never leave a site.
defaults:
  - base/annotated
  - _self_
task: face
data:
  image_size: 48
train:
  batch_size: 16
  lr: 0.002
