# The 64 small models whose learning curves are in curves.csv. See docs/results.md.
base: fast
budget: {trials: 64, epochs: 1}
asha: {first_rung: 0.125, reduction: 2}
model: {hidden: 32, bottleneck: 64, chars: {channels: 32}}
model.subwords: {vocab_size: 2000, dim: 16, channels: 32}
model.early_attention: true
model.word_match: false
model.coverage: false
model.verifier: false
train: {crop: 31, crop_until: null, crop_share: 0.85, plausible_weight: 0, seed: 0}
space:
  model.modelling.cell: {choice: [lstm, gru]}
  model.chars.encoder: {choice: [none, cnn]}
  model.subwords.encoder: {choice: [none, cnn]}
  model.dropout: {choice: [0.05, 0.2]}
  train.lr: {choice: [0.003, 0.012]}
  train.schedule.kind: {choice: [constant, linear]}
