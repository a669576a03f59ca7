# Levett and Ding: char-lstm with GRU in the modelling layer.
base: char-lstm
model.modelling.cell: gru
