# Which embeddings, subword table, dropout, RNN cells and learning-rate schedule suit BiDAF?
#
#   python -m bidaf.search run search_spaces/embeddings.yaml --demo    # a dry run, with no network
#   python -m bidaf.search run search_spaces/embeddings.yaml budget.trials=20
#
# Any key can be overridden as KEY=VALUE. docs/keys.md lists them all.
# `data` is left to its default, SQuAD 2.0. For your own: data.train=FILE data.dev=FILE

vectors:                      # a known name, a file, spacy:NAME, train:svd or train:word2vec
  glove: glove.840B.300d
  word2vec: word2vec-google-news-300
budget: {trials: 64, epochs: 6, hours: 12}    # epochs: the maximum per trial
asha: {first_rung: 0.25, reduction: 3}        # promote the best third at 0.25 epochs, 0.75, ...
base: fast                    # the preset that the space varies
start_from: [fast]            # tried first, so that the sampler starts from a good point

space:
  # Embedding choices.
  model.words.vectors: {choice: [[glove], [glove, word2vec]]}
  model.words.missing: {choice: [zeros, borrow]}       # sampled only with two vector sources
  model.chars.encoder: {choice: [none, cnn]}
  model.subwords.encoder: {choice: [none, concat, cnn]}

  # The subword table. These are sampled only for trials that have subwords.
  model.subwords.vocab_size: {choice: [500, 2000, 5000, 16000]}
  model.subwords.dim: {int: [8, 64], log: true}

  model.dropout: {float: [0.02, 0.4], log: true}

  model.encoder.cell: {choice: [lstm, gru]}
  model.modelling.cell: {choice: [lstm, gru]}
  model.output.cell: {choice: [lstm, gru]}

  train.schedule.kind: {choice: [constant, exponential, linear, cosine, cyclic]}

  # Size and optimization. Adadelta needs other rates.
  model.hidden: {choice: [32, 48, 64, 80, 96, 128]}
  model.modelling.layers: {choice: [1, 2]}
  train.lr: {float: [0.001, 0.012], log: true, when: {train.optimizer: [muon, adamw]}}
  train.weight_decay: {float: [0, 0.4], when: {train.optimizer: [muon, adamw]}}
  train.batch_size: {choice: [32, 48, 64, 96, 128, 192]}
