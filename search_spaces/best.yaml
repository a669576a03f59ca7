# The best known config: four models for an ensemble.
#
#   python -m bidaf.search run search_spaces/best.yaml
#   python -m analysis ensemble runs/best --out models/best

vectors:
  word2vec: train:word2vec    # covers the training words that GloVe lacks
budget: {epochs: 6}
base: fast
model:
  words: {vectors: [glove, word2vec]}
  chars: {channels: 48}
  hidden: 80
  bottleneck: 160
  encoder: {cell: gru}
  modelling: {cell: gru}
  output: {cell: gru}
  dropout: 0.08
train:
  lr: 0.005
  weight_decay: 0.2
  batch_size: 128
  averaging: 0.998
  no_answer_weight: 1.5       # unanswerable: a third of SQuAD's training questions, half of dev
  eval_every: 1

variants:                     # diverse members, so that their errors are less correlated
  wide:
    model.subwords: {encoder: cnn, vocab_size: 5000, dim: 8, channels: 32}
    model: {chars.channels: 32, hidden: 112, dropout: 0.1}
    train.seed: 2
  lstm:
    model: {encoder.cell: lstm, modelling.cell: lstm, output.cell: lstm, self_attention: true}
    train: {weight_decay: 0.15, seed: 3}
  subwords:
    model.subwords: {encoder: cnn, vocab_size: 2000, dim: 12, channels: 48}
    model: {chars.encoder: none, hidden: 96, encoder.cell: lstm}
    train: {no_answer_weight: 1.8, seed: 4}
  deep:
    model: {modelling.layers: 2, dropout: 0.05}
    train: {no_answer_weight: 1.8, seed: 5}
