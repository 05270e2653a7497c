# @package _global_
# Several targets at each pixel, from a shared encoder and a decoder each.
defaults:
  - base/annotated
  - _self_
task: multitask
data:
  image_size: 64
task_methods:
  # Some targets are made of the image's own colours.
  drop: [temperature, contours, random_conv, random_optics]
