# @package _global_
# Finding a person again in another camera. Identity heads never leave a site.
defaults:
  - base/annotated
  - _self_
task: reid
data:
  image_size: 32
train:
  batch_size: 32
  epochs: 2
random_geometry:
  zoom: 0.08
  shift: 0.03
