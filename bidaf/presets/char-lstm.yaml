# Levett and Ding: a character convolution whose channel count is the word vector dimension.
base: baseline
model.chars: {encoder: cnn, dim: 64, kernel: 5, channels: null}
