# @package _global_
# IRM as it works on coloured digits: one large step a round at each site, and Adam at the server.
recipe: irm
methods: [irm, fedadam, mahalanobis, calibration]
rounds: 250
model:
  name: mlp
  width: 0.125 # a model that can memorise its labels has no penalty left to pay
  neck: null
data:
  image_size: 14
  sites_per_domain: 1
irm:
  weight: 10000
fedadam:
  lr: 0.001
  tau: 1.0e-8
train:
  optimizer: sgd
  epochs: 1
  max_steps: 1
  batch_size: 8192
  lr: 1 # so that a site's change is its gradient
  schedule: constant
  momentum: 0
  weight_decay: 0.002
