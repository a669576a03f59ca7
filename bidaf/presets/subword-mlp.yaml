# Culhane: the character and subword encodings, merged by a 200-150-100 ReLU network.
base: subword-cnn
model.merge: {kind: mlp, hidden: 150, width: 100}
