format: 1
recipe: default
task: regression
rounds: 0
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
  path: /tmp/example/planned/data/numbers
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
  name: pretrained
  backbone: null
  width: 1.0
  neck: null
  norm: batch
  keeps_own_norm: false
  level: 1
  prunes: all
  encoder: /tmp/example/planned/data/encoder
  frozen: true
  pooling: token_and_patches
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
    image_size: 12
    features: 32
    joins_patches: true
    in_stripes: false
    mean:
    - 0.485
    - 0.456
    - 0.406
    std:
    - 0.229
    - 0.224
    - 0.225
    digest: b011e0ec172d7fd95f6ab4d43117c6d070a9e05d45eb400a7b8e6a1e30ad621c
train:
  epochs: 1
  max_steps: null
  batch_size: 32
  class_weights: by_images
  optimizer: adamw
  lr: 0.0005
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
- dp_descriptors
- target_scale
- closed_form
- foogd
- calibration
dp_descriptors:
  epsilon: 1.0
  encoder: null
  min_shift: 0.15
target_scale: {}
closed_form:
  shrinkages:
  - 0.6
  - 0.3
  - 0.9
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
