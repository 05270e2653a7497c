# @package _global_
# The scene without its colours, lit from the camera.
defaults:
  - multitask
  - _self_
task: reshading
