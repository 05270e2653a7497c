# @package _global_
# The strength of the image's edges.
defaults:
  - multitask
  - _self_
task: edge_texture
