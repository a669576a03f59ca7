# Culhane found that subword embeddings overfit. Does a smaller vocabulary, a lower
# dimension, pretraining or dropout prevent that?
#
#   python -m bidaf.search run search_spaces/subwords.yaml
#   python -m analysis compare runs/subwords --by variant --against paper
#   python -m analysis curves runs/subwords --by variant
#
# Every variant trains to completion with every seed, because overfitting starts late.

budget: {epochs: 30}
base: subword-cnn             # 5,000 subwords of 64 dimensions, in addition to characters
seeds: 3
keep_weights: null

variants:                     # each is the base with these overrides
  none: {model.subwords.encoder: none}                 # control: no subwords
  paper: {}                                            # control: the paper's table
  smaller: {model.subwords.vocab_size: 500}
  narrower: {model.subwords.dim: 8}
  dropped-out: {model.subwords.dropout: 0.5}
  pretrained: {model.subwords.pretrained: "train:word2vec"}
  frozen: {model.subwords: {pretrained: "train:word2vec", frozen: true}}
  bottleneck: {model.merge: {kind: mlp, hidden: 64, width: 32}}
