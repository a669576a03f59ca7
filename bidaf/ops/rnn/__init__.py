"""Bidirectional LSTM and GRU layers, with one backend for each kind of hardware."""
