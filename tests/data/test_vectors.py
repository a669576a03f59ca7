import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import spacy
from gensim.test.utils import datapath
from spacy.vectors import Vectors

from benchmarks.format_writers import VECTOR_WRITERS
from bidaf.data.readers import read_questions
from bidaf.data.vectors import build_vectors, check_gensim_available
from bidaf.data.vocabulary import WordVectors
from bidaf.errors import UserError
from tests.data.helpers import format_vectors
from tests.helpers import CASES, ROOT, make_question, make_split


def test_build_vectors_spacy_pipeline_gives_its_vectors(tmp_path):
    pipeline = spacy.blank("en")
    pipeline.vocab.set_vector("tower", np.array([1, 2], np.float32))
    pipeline.to_disk(tmp_path / "pipeline")
    train = make_split(make_question("The Tower", "Tower"))
    vectors = WordVectors(build_vectors(f"spacy:{tmp_path / 'pipeline'}", train, 10, 0))
    assert vectors.table[vectors.lookup_rows(["Tower", "mill"])].tolist() == [[1, 2], [0, 0]]


def test_build_vectors_retains_training_and_frequent_words(tmp_path):
    (tmp_path / "v.txt").write_bytes(
        format_vectors({word: [1, 2] for word in ("of", "in", "rare", "tower")})
    )
    vectors = build_vectors(
        str(tmp_path / "v.txt"), make_split(make_question("tower", "tower")), 2, 0
    )
    assert WordVectors(vectors).words.to_pylist() == ["of", "in", "tower"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"just some words\n", "a word and its numbers"),
        (b"Who 1 2 3\nthe 1 2 3\nbuilt 1 2\n", "line 3"),
        (b"Who 1 2\nthe nan 2\n", "NaN"),
        (b"zzz 1 2\n", "none of the training words"),
        (b"Who 1 2\n", "covers only"),
    ],
)
def test_build_vectors_invalid_source_is_rejected(tmp_path, preprocessor, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        build_vectors(str(tmp_path / "v.txt"), preprocessor.train_split, 10, 0)


@pytest.mark.parametrize("source", ["train:word2vec", "train:fasttext", "model.vec", "model.gz"])
def test_check_gensim_available_error_names_source(tmp_path, monkeypatch, source):
    content = Path(datapath("crime-and-punishment.bin")).read_bytes()
    (tmp_path / "model.vec").write_bytes(content)
    (tmp_path / "model.gz").write_bytes(gzip.compress(content))
    monkeypatch.chdir(tmp_path)
    check_gensim_available([source])
    monkeypatch.setitem(sys.modules, "gensim", None)
    message = rf"{re.escape(source)} .*python -m bidaf\.build_gensim"
    with pytest.raises(UserError, match=message):
        check_gensim_available(iter(["train:svd", source]))
    with pytest.raises(UserError, match=message):
        build_vectors(source, make_split(make_question("Ann built it.")), 10, 4)


def test_check_gensim_available_other_sources_pass(tmp_path, monkeypatch):
    (tmp_path / "word2vec.bin").write_bytes(b"1 2\na " + bytes(8))
    for name in "corrupt.gz", "corrupt.zip":
        (tmp_path / name).write_text("not compressed")
    monkeypatch.setitem(sys.modules, "gensim", None)
    paths = [*tmp_path.iterdir(), tmp_path, tmp_path / "missing.bin"]
    names = "train:svd", "glove.840B.300d", "word2vec-google-news-300", "spacy:missing"
    check_gensim_available([*names, *map(str, paths)])


def test_check_gensim_available_imports_neither_gensim_nor_spacy():
    script = (
        "import sys; from bidaf.data.vectors import check_gensim_available; "
        "check_gensim_available(['train:word2vec', 'spacy:missing']); "
        "assert not {'gensim', 'spacy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_build_vectors_floret_table_gives_spacy_vectors(tmp_path):
    table = np.random.default_rng(0).normal(size=(50, 4)).round(2).astype(np.float32)
    settings = {"minn": 4, "maxn": 5, "hash_count": 2, "hash_seed": 2166136261}
    pipeline = spacy.blank("sv")
    pipeline.vocab.vectors = Vectors(
        strings=pipeline.vocab.strings, data=table, mode="floret", **settings
    )
    pipeline.vocab.strings.add("tornet")
    pipeline.to_disk(tmp_path / "pipeline")
    VECTOR_WRITERS["table.floret"](tmp_path / "table.floret", [""] * len(table), table)
    train = make_split(make_question("Åke byggde kvarnen 1828.", "Åke"))
    words_by_source = {
        f"spacy:{tmp_path / 'pipeline'}": [*train.words[1:], "tornet"],
        str(tmp_path / "table.floret"): train.words[1:],
    }
    for source, words in words_by_source.items():
        vectors = WordVectors(build_vectors(source, train, 10_000, 0))
        expected = [pipeline.vocab.get_vector(word) for word in words]
        np.testing.assert_allclose(vectors.table[vectors.lookup_rows(words)], expected, atol=1e-3)
        assert vectors.words.to_pylist() == sorted(vectors.words.to_pylist())


def test_build_vectors_spacy_pipeline_without_vectors_is_rejected(tmp_path):
    spacy.blank("xx").to_disk(tmp_path)
    with pytest.raises(UserError, match="has no word vectors"):
        build_vectors(f"spacy:{tmp_path}", make_split(make_question("Ann built it.")), 10, 0)


@pytest.mark.parametrize("source", ["train:word2vec", "train:fasttext", "train:svd"])
def test_build_vectors_no_repeated_word_error_names_cause(source):
    train = make_split(*read_questions(CASES / "no-repeated-word.jsonl", labelled=True))
    with pytest.raises(UserError, match=rf"{source}: no word occurs 2 times .* data\.language"):
        build_vectors(source, train, 10, 4)
