# @package _global_
# A frozen foundation model's head, with DP on all that leaves, at private_head.epsilon for the run.
recipe: private_head
rounds: 0
methods: [dp_descriptors, private_head, dp_statistics]
model:
  name: pretrained
  neck: null
  pooling: token_and_patches
data:
  image_size: 168
  sites_per_domain: 1
dp_descriptors:
  epsilon: 0.3
dp_statistics:
  epsilon: null
