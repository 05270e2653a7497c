# @package _global_
# One label for each image.
task: classification
