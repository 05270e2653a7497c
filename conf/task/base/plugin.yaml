# @package _global_
# What a plug-in's task starts from.
task_methods:
  drop: [temperature] # It has no logits to scale.
