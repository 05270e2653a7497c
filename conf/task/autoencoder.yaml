# @package _global_
# The image itself, through the model.
defaults:
  - multitask
  - _self_
task: autoencoder
