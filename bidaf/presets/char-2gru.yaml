# Levett and Ding: GRU in the encoder and the modelling layer.
base: char-1gru
model.encoder.cell: gru
