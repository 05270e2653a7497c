# @package _global_
# Any number of findings on each image, from joined labels or a column for each.
task: multilabel
task_methods:
  drop: [temperature] # Each finding's log odds are scaled in the head itself.
train:
  class_weights: by_images
