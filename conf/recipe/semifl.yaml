# @package _global_
# Labels only at the server, in data.server_path, which fine-tunes between rounds.
recipe: semifl
methods: [semifl]
train:
  epochs: 1
  lr: 0.03
