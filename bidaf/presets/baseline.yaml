# The baseline BiDAF of both papers, with their hyperparameters.
# docs/models.md lists how this project interprets the papers.
base: null
budget: {epochs: 30}
model:
  words: {vectors: [glove]}
  hidden: 100
  dropout: 0.2
  max_answer: 15
  window: 1000
train:
  optimizer: adadelta
  batch_size: 64
  clip: 5
  averaging: 0.999
  max_context: 400
