import sys

import numpy as np
import pytest
import sentencepiece

from bidaf.data.settings import SubwordVocabularySettings
from bidaf.data.subwords import PRETRAINED_DIM, build_subwords
from bidaf.data.vocabulary import SubwordTokenizer
from bidaf.errors import UserError
from tests.data.helpers import format_vectors
from tests.helpers import make_question, make_split


def segment_word(subwords, word):
    return [
        subwords.pieces[index] if index >= 0 else "?" for index in subwords.segment_words([word])[0]
    ]


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_subwords_trained_pieces_cover_unseen_words(preprocessor, method):
    settings = SubwordVocabularySettings(method=method, vocab_size=120)
    subwords = SubwordTokenizer(build_subwords(settings, preprocessor.train_split))
    assert len(subwords.pieces) <= 120
    assert "".join(segment_word(subwords, "Millburgson")) == "▁millburgson"


def test_subwords_morpheme_list_segments_by_longest_match(tmp_path, preprocessor):
    (tmp_path / "list.txt").write_text("un-\r\n\r\nBreak 120\n-able\nbr\n", "utf-8-sig")
    settings = SubwordVocabularySettings(method="morphemes", file=str(tmp_path / "list.txt"))
    subwords = SubwordTokenizer(build_subwords(settings, preprocessor.train_split))
    assert segment_word(subwords, "Unbreakxxable") == ["un", "break", "?", "able"]


def test_subwords_pretrained_vectors_preserve_inner_products(tmp_path, preprocessor):
    trained = build_subwords(SubwordVocabularySettings(vocab_size=100), preprocessor.train_split)
    (tmp_path / "sp.model").write_bytes(trained.get_array("model").tobytes())
    processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "sp.model"))
    table = np.random.default_rng(0).normal(size=(len(processor), 6))
    (tmp_path / "sp.txt").write_bytes(
        format_vectors({processor.id_to_piece(index): vector for index, vector in enumerate(table)})
    )
    settings = SubwordVocabularySettings(
        method="sentencepiece", file=str(tmp_path / "sp.model"), pretrained=str(tmp_path / "sp.txt")
    )
    actual = SubwordTokenizer(build_subwords(settings, preprocessor.train_split)).vectors
    centered = table - table.mean(0)
    np.testing.assert_allclose(actual @ actual.T, centered @ centered.T, atol=1e-4)


def test_subwords_pretrained_svd_requires_no_gensim(preprocessor, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    settings = SubwordVocabularySettings(vocab_size=100, pretrained="train:svd")
    subwords = SubwordTokenizer(build_subwords(settings, preprocessor.train_split))
    assert subwords.vectors.shape == (len(subwords.pieces), PRETRAINED_DIM)
    used_indices = set().union(*subwords.segment_words(preprocessor.train_split.words))
    assert np.isfinite(subwords.vectors).all()
    assert set(np.flatnonzero(subwords.vectors.any(1))) == used_indices


def test_subwords_pretrained_on_text_without_pieces_is_rejected(tmp_path):
    (tmp_path / "list.txt").write_text("zzz")
    settings = SubwordVocabularySettings(
        method="morphemes", file=str(tmp_path / "list.txt"), pretrained="train:svd"
    )
    with pytest.raises(UserError, match="no subword occurs"):
        build_subwords(settings, make_split(make_question("Ann built it.")))
