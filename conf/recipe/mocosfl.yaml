# @package _global_
# Split learning without labels: sites run the first layers, and activations leave.
recipe: mocosfl
task: representation
methods: [mocosfl]
train:
  optimizer: adamw
  lr: 0.003
  epochs: 1
