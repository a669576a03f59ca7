import bz2
import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors, Word2Vec
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import datapath
from hypothesis import given
from hypothesis import strategies as st

from bidaf.data.vector_files import read_vectors
from bidaf.errors import UserError
from tests.data.helpers import compress_zip, format_vectors
from tests.helpers import CASES

VECTORS = {
    "the": [1, 2, 3],
    ". . .": [4, 5, 6],
    ".": [7, 8, 9],
    "a\u00a0b": [1, 0, -1],
    "3": [3] * 3,
}


def read_all_vectors(path):
    return {
        word: list(vector) for word, vector in read_vectors(Path(path), lambda *_: True).items()
    }


FILE_CONTENTS = {
    "glove.txt": format_vectors(VECTORS),
    "windows.txt": b"\xef\xbb\xbf" + format_vectors(VECTORS, end="\r\n") + b"\r\n",
    "tabs.tsv": format_vectors(VECTORS, "\t"),
    "fasttext.vec": b"5 3\n" + format_vectors(VECTORS, end=" \n"),
    "glove.txt.gz": gzip.compress(format_vectors(VECTORS)),
    "glove.txt.bz2": bz2.compress(format_vectors(VECTORS)),
    "glove.zip": compress_zip({"glove.txt": format_vectors(VECTORS)}),
    "GLOVE.TXT.GZ": gzip.compress(format_vectors(VECTORS)),
    "GLOVE.ZIP": compress_zip({"glove.txt": format_vectors(VECTORS), ".DS_Store": b""}),
    "trailing text.vec": b"5 3\n" + format_vectors(VECTORS) + b"the end",
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_read_vectors_words_with_spaces_stay_distinct(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name])
    assert read_all_vectors(tmp_path / name) == VECTORS


WORDS = st.text(st.characters(codec="utf-8", exclude_categories=("Z", "C")), min_size=1)


@given(st.lists(WORDS, min_size=1, unique=True), st.integers(1, 9), st.booleans())
def test_read_vectors_gensim_output_round_trips(tmp_path_factory, words, dim, binary):
    vectors = KeyedVectors(dim)
    vectors.add_vectors(words, np.random.default_rng(dim).normal(size=(len(words), dim)))
    path = tmp_path_factory.mktemp("vectors") / "w2v.gz"
    vectors.save_word2vec_format(str(path), binary=binary)
    assert read_all_vectors(path) == {word: list(vectors[word]) for word in words}


@pytest.mark.parametrize("is_compressed", [False, True])
def test_read_vectors_fasttext_binary_matches_gensim(tmp_path, is_compressed):
    path = Path(datapath("crime-and-punishment.bin"))
    expected = load_facebook_vectors(str(path))
    if is_compressed:
        (tmp_path / "model.bin.gz").write_bytes(gzip.compress(path.read_bytes()))
    actual = read_all_vectors(tmp_path / "model.bin.gz" if is_compressed else path)
    assert actual == {word: list(expected[word]) for word in expected.index_to_key}


@pytest.mark.parametrize("header", [b"", b"4 3\n"])
@pytest.mark.parametrize("index", [0, 1, 3])
@pytest.mark.parametrize("word", ["", " ", "\t", "\n", "\u00a0", "a b", "1 2", "nan", "é" * 300])
def test_read_vectors_unusual_word_in_any_row_leaves_other_rows_intact(
    tmp_path, word, index, header
):
    expected = {"the": [1, 2, 3], "7": [4, 5, 6], "of": [7, 8, 9]}
    rows = list(expected.items())
    rows.insert(index, (word, [0.5, 0.25, -1]))
    (tmp_path / "vectors").write_bytes(header + format_vectors(dict(rows)))
    is_blank = not word.encode().strip()
    assert read_all_vectors(tmp_path / "vectors") == (expected if is_blank else dict(rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"3 3\na 1 2\nb 1 2 3\nc 1 2 3\n", "line 2 does not end in 3 numbers"),
        (b"3 3\na\nb 1 2 3\nc 1 2 3\n", "line 2 does not end in 3 numbers"),
        (b"a 1 x 3\nb 1 2 3\nc 1 2 3\n", "line 1 does not end in 3 numbers"),
        (b"2 4\na 0.125 0.125 0.125\nb 0.125 0.125 0.125\n", "states 4 dimensions, .* have 3"),
        (b"2 2\na 1 2 3\nb 1 2 3\n", "states 2 dimensions, .* have 3"),
        (b"2 2\na 0,125 0,25\nb -0,5 0,125\n", "contain commas"),
        (b"a 1 2\rb 1 2\rc 1 2\r", "carriage return"),
        (b"2 2 4 5 1 0 < >\n0 1 2\n", "floret table has 1 of 2 rows"),
        (pickle.dumps({"a": [1, 2]}), "a pickle, but not of gensim's"),
        ((CASES / "supervised.bin").read_bytes(), "supervised fastText model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_vectors_invalid_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "vectors.bin").write_bytes(content)
    with pytest.raises(UserError, match=rf"vectors\.bin: .*{message}"):
        read_all_vectors(tmp_path / "vectors.bin")


@pytest.mark.parametrize("word", ["New York", "New car"])
def test_read_vectors_binary_word_with_space_error_names_row(tmp_path, word):
    vectors = KeyedVectors(8)
    vectors.add_vectors(["a", word, "b"], np.full((3, 8), -0.3))
    vectors.save_word2vec_format(str(tmp_path / "vectors.bin"), binary=True)
    with pytest.raises(UserError, match="the word of row 2 contains a space"):
        read_all_vectors(tmp_path / "vectors.bin")


def test_read_vectors_old_fasttext_binary_matches_gensim():
    expected = load_facebook_vectors(str(CASES / "old-fasttext.bin"))
    actual = read_all_vectors(CASES / "old-fasttext.bin")
    assert len(actual) == 10
    assert actual == {word: list(expected[word]) for word in expected.index_to_key}


@pytest.mark.parametrize("path", [CASES / "old-fasttext.bin", datapath("toy-model.bin")])
@pytest.mark.parametrize("size", [60, 78, 100, 150, 400])
def test_read_vectors_truncated_fasttext_binary_is_rejected(tmp_path, path, size):
    (tmp_path / "model.bin").write_bytes(Path(path).read_bytes()[:size])
    with pytest.raises(UserError, match="is truncated"):
        read_all_vectors(tmp_path / "model.bin")


@pytest.mark.parametrize("model_class", [Word2Vec, FastText])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model", {}),
        ("model", {"sep_limit": 1, "pickle_protocol": 2}),
        ("vectors.kv", {"pickle_protocol": 2}),
        ("vectors.kv", {"pickle_protocol": 5}),
        ("vectors.kv.gz", {"sep_limit": 1}),
    ],
)
def test_read_vectors_gensim_save_round_trips(tmp_path, model_class, name, options):
    buckets = {"bucket": 20} if model_class is FastText else {}
    model = model_class(vector_size=4, min_count=1, **buckets)
    model.build_vocab([["the", "mill", "the", "New York", "år"]])
    (model if name == "model" else model.wv).save(str(tmp_path / name), **options)
    actual = read_all_vectors(tmp_path / name)
    assert list(actual) == model.wv.index_to_key
    np.testing.assert_allclose(list(actual.values()), model.wv.vectors, atol=1e-7)


def test_read_vectors_pickle_executes_no_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "model").write_bytes(pickle.dumps(DirectoryCreator()))
    with pytest.raises(UserError, match="not of gensim's"):
        read_all_vectors(tmp_path / "model")
    assert not (tmp_path / "created").exists()
