# @package _global_
# A few labels at each site, and the rest unlabelled. Simulate that with data.labels_per_class.
recipe: fixmatch
methods: [fixmatch]
train:
  epochs: 1
  lr: 0.03
