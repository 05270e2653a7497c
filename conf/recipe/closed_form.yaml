# @package _global_
# A frozen foundation model with a head that is solved in one exchange, and judged on left-out sites.
recipe: closed_form
rounds: 0
methods: [dp_descriptors, closed_form, foogd, temperature, calibration]
model:
  name: pretrained
  neck: null
  pooling: token_and_patches
data:
  image_size: 168
  sites_per_domain: 1
foogd:
  schedule: solved
  sag_weight: 0
  fourier_probability: 0 # a frozen encoder sees each image once
train:
  optimizer: adamw
  lr: 0.0005
  epochs: 1
