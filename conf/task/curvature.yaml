# @package _global_
# How each pixel's surface bends.
defaults:
  - multitask
  - _self_
task: curvature
