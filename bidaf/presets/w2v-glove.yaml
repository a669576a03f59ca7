# Levett and Ding: word2vec and GloVe, with GloVe's vector where word2vec lacks the word.
base: baseline
model.words: {vectors: [glove, word2vec], missing: borrow}
