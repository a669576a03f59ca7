# Culhane: char-v1 and the raw subword vectors.
# The paper used a fixed subword list; this vocabulary is learned.
base: char-v1
model.subwords: {encoder: concat, vocab_size: 5000, dim: 64, pieces: 5}
