# @package _global_
# A box and a class for each object.
defaults:
  - base/annotated
  - _self_
task: detection
data:
  image_size: 256
