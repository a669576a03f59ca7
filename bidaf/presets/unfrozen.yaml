# Culhane: char-v2 and a trainable copy of the word vectors.
base: char-v2
model.words.trainable_copy: true
