# Levett and Ding: w2v-glove and the character convolution, which then has 600 channels.
base: w2v-glove
model.chars: {encoder: cnn, dim: 64, kernel: 5, channels: null}
