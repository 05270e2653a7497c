format: 1
recipe: fedavg
task: classification
rounds: 2
effort: auto
plan_around: null
start_from: null
seed: 0
engine: inprocess
workers: null
ray_address: null
threads: 1
device: auto
trackers: []
plugins: []
classes: null
data:
  path: /tmp/example/stripes.zip
  holdout: zoo
  ood: null
  name: default
  image_size: 12
  aspect: keep
  bands: null
  dtype: uint8
  intensity: calibrated
  intensity_range: null
  max_damaged: 0.05
  val_share: 0.1
  calibration_share: 0.1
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
  name: small_cnn
  backbone: null
  width: 0.19
  neck: 8
  norm: batch
  keeps_own_norm: false
  level: 1
  prunes: all
  encoder: facebook/dinov2-small
  frozen: true
  pooling: own
  tile: null
  resolved: null
train:
  epochs: 2
  max_steps: null
  batch_size: 16
  class_weights: by_images
  optimizer: sgd
  lr: 0.05
  encoder_lr_share: 0.02
  batch_norm: learnt
  schedule: cosine
  momentum: 0.9
  weight_decay: 0.0005
  max_grad_norm: 4.0
  precision: auto
  convolution: auto
sites:
  levels:
  - 1
  - 2
  - 3
  - 4
  - 5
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
methods:
- mahalanobis
- calibration
mahalanobis: {}
calibration:
  detector: auto
  false_alarms: 0.05
  miscoverage: 0.1
