# @package _global_
# How much each pixel is a corner or a blob.
defaults:
  - multitask
  - _self_
task: keypoints2d
