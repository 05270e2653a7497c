# @package _global_
# One number for each image, such as an age or a grade, with a conformal interval.
task: regression
task_methods:
  add: [target_scale]
  drop: [temperature]
train:
  class_weights: by_images
