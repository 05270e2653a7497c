# @package _global_
# Where one surface hides another.
defaults:
  - multitask
  - _self_
task: edge_occlusion
