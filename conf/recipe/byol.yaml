# @package _global_
# Features without any labels, judged by k-NN.
recipe: byol
task: representation
methods: [byol]
train:
  optimizer: adamw
  lr: 0.003
  batch_size: 64
