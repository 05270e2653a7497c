# @package _global_
# Finding a person again in another camera. Identity heads never leave a site.
defaults:
  - base/annotated
  - _self_
task: reid
data:
  image_size: 48
train:
  batch_size: 32
  lr: 0.002
