# @package _global_
# A class for each pixel.
defaults:
  - base/annotated
  - _self_
task: segmentation
data:
  image_size: 96
