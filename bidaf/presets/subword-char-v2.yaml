# Culhane: char-v2 and the raw subword vectors.
# The paper used a fixed subword list; this vocabulary is learned.
base: char-v2
model.subwords: {encoder: concat, vocab_size: 5000, dim: 64, pieces: 5}
