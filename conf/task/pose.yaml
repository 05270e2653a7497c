# @package _global_
# The joints of one person in each image or crop.
defaults:
  - base/annotated
  - _self_
task: pose
data:
  image_size: 128
random_geometry:
  rotation: 40
