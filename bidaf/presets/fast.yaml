# This project's default: a small model that converges quickly.
base: null
budget: {epochs: 3}
model:
  words: {vectors: [glove], normalize: true}
  chars: {encoder: cnn, dim: 16, channels: 64}
  exact_match: true
  word_match: true
  coverage: true
  verifier: true
  hidden: 64
  bottleneck: 128
  modelling: {layers: 1}
  dropout: 0.1
train:
  optimizer: muon
  lr: 0.003
  batch_size: 48
  averaging: 0.99
  schedule: {kind: linear, warmup: 100}
  crop: 24
  crop_until: 80
  crop_share: 0.9
  plausible_weight: 0.5
