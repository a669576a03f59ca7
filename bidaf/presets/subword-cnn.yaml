# Culhane: char-v2 and a convolution over subwords.
# The paper used a fixed subword list; this vocabulary is learned.
base: char-v2
model.subwords: {encoder: cnn, vocab_size: 5000, dim: 64, pieces: 5, channels: 100}
