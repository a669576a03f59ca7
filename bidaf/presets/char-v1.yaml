# Culhane: a convolution over the word's concatenated character vectors.
base: baseline
model.chars: {encoder: flat, dim: 64, channels: 100}
