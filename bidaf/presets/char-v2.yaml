# Culhane: a convolution along the stacked character vectors, then max-pooling.
base: baseline
model.chars: {encoder: cnn, dim: 64, channels: 100, kernel: 5}
