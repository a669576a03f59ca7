# Culhane: the subword convolution, and no characters.
base: subword-cnn
model.chars.encoder: none
