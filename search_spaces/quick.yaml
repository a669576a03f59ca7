# A first search on real SQuAD 2.0, in about fifteen minutes on a laptop.
# It downloads the 46 MB of SQuAD and no vectors: they are trained on its text.
#
#   python -m bidaf.search run search_spaces/quick.yaml

vectors: {glove: "train:word2vec"}   # replaces the vectors named glove, which `fast` uses
data: {trained_width: 100}
budget: {trials: 8, epochs: 1, hours: 0.25}
asha: {first_rung: 0.1, reduction: 3}
base: fast
start_from: [fast]

space:
  model.subwords.encoder: {choice: [none, cnn]}
  model.subwords.dim: {int: [8, 32], log: true}      # sampled only for trials that have subwords
  model.dropout: {float: [0.0, 0.2]}
  train.lr: {float: [1e-3, 6e-3], log: true}
