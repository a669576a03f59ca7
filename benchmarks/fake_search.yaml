# The space of the cheap objective in fake_search.py. No model is trained.
data: {train: synthetic/train, dev: synthetic/dev}
model.words.vectors: []
model.subwords: {encoder: concat, vocab_size: 100}
budget: {epochs: 6}
asha: {least_steps: 1}
space:
  train.lr: {float: [1e-5, 1e-1], log: true}
  model.dropout: {float: [0, 0.6]}
  model.hidden: {int: [16, 256], log: true}
  model.encoder.cell: {choice: [lstm, gru]}
  model.chars.encoder: {choice: [none, cnn]}
  model.chars.dim: {int: [8, 64]}
