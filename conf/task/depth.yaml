# @package _global_
# Each pixel's distance from the camera.
defaults:
  - multitask
  - _self_
task: depth
