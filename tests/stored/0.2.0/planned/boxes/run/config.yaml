format: 1
recipe: default
task: detection
rounds: 2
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
  path: /tmp/example/planned/data/boxes
  holdout: zoo
  ood: null
  name: default
  image_size: 32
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
  name: fcos
  backbone: pretrained
  width: 0.375
  neck: null
  norm: group
  keeps_own_norm: false
  level: 1
  prunes: all
  encoder: /tmp/example/planned/data/encoder
  frozen: true
  pooling: own
  tile: null
  resolved:
    source: /tmp/example/planned/data/encoder
    architecture: vit_small_patch14_dinov2
    arguments:
    - - depth
      - 2
    - - embed_dim
      - 16
    - - num_heads
      - 2
    - - patch_size
      - 4
    image_size: 32
    features: 16
    joins_patches: false
    in_stripes: false
    mean:
    - 0.485
    - 0.456
    - 0.406
    std:
    - 0.229
    - 0.224
    - 0.225
    digest: 034e5982b61f6626acc94dbb6e11e1a5384722c68ecbc2b12e3068e3484ab1bf
train:
  epochs: 3
  max_steps: 8
  batch_size: 8
  class_weights: by_images
  optimizer: adamw
  lr: 0.004
  encoder_lr_share: 0.15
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
detection:
  threshold: 0.5
methods:
- dp_descriptors
- group_dro
- random_geometry
- foogd
- calibration
- refits
dp_descriptors:
  epsilon: 1.0
  encoder: null
  min_shift: 0.15
group_dro:
  size_share: 0.1
  max_loss: 5.0
  sample: 10
  groups: auto
  step_size: 0.05
  holds_back: true
random_geometry:
  flip: true
  quarter_turns: false
  rotation: 0.0
  zoom: 0.2
  shift: 0.05
  crop: null
  crops: 1
  views: 2
foogd:
  schedule: solved
  sag_weight: 0.0
  mmd_weight: 0.5
  fourier_probability: 0.0
  sigma: 0.5
  langevin_steps: 10
  langevin_step_size: 0.01
  refresh_every: 5
  refresh_exchanges: 2
  refresh_mmd: true
  final_exchanges: 10
  local_steps: 20
calibration:
  detector: auto
  false_alarms: 0.05
  miscoverage: 0.1
refits:
  alone: true
  folds: 3
