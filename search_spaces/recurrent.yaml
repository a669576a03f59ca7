# Which recurrent layers suit BiDAF: LSTM or GRU in each layer, which hidden size, and how deep?
#
#   python -m bidaf.search run search_spaces/recurrent.yaml --demo
#
# Trials are compared at equal epochs, not at equal time, so wide and deep models cost more.

budget: {trials: 48, epochs: 6, hours: 12}    # epochs: the maximum per trial
asha: {first_rung: 0.25, reduction: 3}
base: fast                    # the preset that the space varies
start_from: [fast]            # tried first

space:
  model.encoder.cell: {choice: [lstm, gru]}
  model.modelling.cell: {choice: [lstm, gru]}
  model.output.cell: {choice: [lstm, gru]}
  model.hidden: {choice: [48, 64, 96, 128]}          # per direction, in every layer
  model.encoder.layers: {int: [1, 2]}
  model.modelling.layers: {int: [1, 3]}

  # The future work of the Orchestra paper.
  model.self_attention: {choice: [false, true]}
  model.no_answer_head: {choice: [false, true]}
  model.dropout: {float: [0.05, 0.3]}
