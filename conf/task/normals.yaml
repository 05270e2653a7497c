# @package _global_
# The direction that each pixel's surface faces.
defaults:
  - multitask
  - _self_
task: normals
