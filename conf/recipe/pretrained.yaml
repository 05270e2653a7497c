# @package _global_
# A frozen foundation model, whose features each site computes once, with DRO and the detectors.
recipe: pretrained
methods: [dp_descriptors, group_dro, weight_averaging, foogd, mahalanobis, temperature, calibration]
model:
  name: pretrained
data:
  image_size: 168 # twelve patches of DINOv2 a side; 224 takes 1.8 times as long
foogd:
  sag_weight: 0
  fourier_probability: 0 # a frozen encoder sees each image once
group_dro:
  step_size: 0.05
train:
  optimizer: sgd
  lr: 0.01
