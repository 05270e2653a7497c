# @package _global_
# Whether two faces are one person's. Identity heads never leave a site.
defaults:
  - base/annotated
  - _self_
task: face
data:
  image_size: 32
train:
  batch_size: 16
  epochs: 4
random_geometry:
  zoom: 0.08
  shift: 0.03
  rotation: 8
