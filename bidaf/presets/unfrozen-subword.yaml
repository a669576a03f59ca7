# Culhane: subword-cnn and a trainable copy of the word vectors.
base: subword-cnn
model.words.trainable_copy: true
