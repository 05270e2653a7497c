format: 1
recipe: default
task: segmentation3d
rounds: 3
effort: auto
plan_around: null
start_from: null
seed: 0
engine: inprocess
workers: 1
ray_address: null
threads: 1
device: auto
trackers: []
plugins: []
classes: null
data:
  path: /tmp/example/planned/data/volumes
  holdout: zoo
  ood: null
  name: default
  image_size: 128
  aspect: keep
  bands: null
  dtype: uint8
  intensity: calibrated
  intensity_range: null
  max_damaged: 0.05
  val_share: 0.1
  calibration_share: 0.3
  test_share: 0.2
  split_rule: hashed
  sites_per_domain: 1.0
  max_per_site: null
  share_per_site: null
  labels_per_class: null
  server_path: null
  server_labels: null
  partition: domain
  seed: null
  pool: false
  alpha: 0.5
  classes_per_site: 2
  attributes: []
  path_column: null
  label_column: null
  domain_column: null
  split_column: null
  label_values: []
  split_values: []
  group_by: null
  near_duplicates: true
model:
  name: unet3d
  backbone: null
  width: 0.25
  neck: null
  norm: group
  keeps_own_norm: false
  level: 1
  prunes: all
  encoder: facebook/dinov2-small
  frozen: true
  pooling: own
  tile: null
  resolved: null
train:
  epochs: 9
  max_steps: 4
  batch_size: 2
  class_weights: by_images
  optimizer: adamw
  lr: 0.01
  encoder_lr_share: 0.02
  batch_norm: learnt
  schedule: cosine
  momentum: 0.9
  weight_decay: 0.01
  max_grad_norm: 4.0
  precision: auto
  convolution: auto
sites:
  levels:
  - 1
  state: null
  policy: open
  send_samples: false
  expected: 1
round:
  selection: all
  sites: null
  quorum: 0.5
  deadline: 1800.0
  patience: 300.0
  max_update_ratio: 50.0
privacy:
  budget: null
  delta: 1.0e-05
decision:
  positive: []
  sensitivity: null
report:
  by: []
  samples: 4
segmentation3d:
  spacing:
  - 2.0
  - 2.0
  - 2.0
  patch:
  - 16
  - 16
  - 16
  windows:
  - low: 60.0
    high: 240.0
    mean: 150.0
    deviation: 60.0
  labels:
  - 2:tumour
  - 5:Liver
methods:
- group_dro
group_dro:
  size_share: 0.1
  max_loss: 5.0
  sample: 32
  groups: auto
  step_size: 0.05
  holds_back: true
