# Levett and Ding: GRU in the encoder, the modelling layer and the output layer.
base: char-2gru
model.output.cell: gru
