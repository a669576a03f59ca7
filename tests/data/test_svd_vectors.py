import random
import sys

import numpy as np
import pytest
from scipy.spatial import distance

from bidaf.data import svd_vectors
from bidaf.data.svd_vectors import compute_ppmi, count_cooccurrences, train_svd_vectors
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.data.vectors import build_vectors
from bidaf.errors import UserError
from bidaf.search import train
from tests.helpers import make_question, make_split

QUESTIONS = generate_synthetic_split("synthetic/dev")
SENTENCES = [text.split() for question in QUESTIONS for text in (question.text, question.context)]


def stack_vectors(vectors):
    return np.array(list(vectors.values()))


@pytest.mark.parametrize("chunk_tokens", [1, 1000])
def test_count_cooccurrences_window_stays_in_sentence(monkeypatch, chunk_tokens):
    monkeypatch.setattr(svd_vectors, "_CHUNK_TOKENS", chunk_tokens)
    sentences = [["a", "b", "unknown", "c"], [], ["c", *"aaaaa", "b"]]
    counts = count_cooccurrences(sentences, ["a", "b", "c"]).toarray()
    assert counts.tolist() == [[80, 20, 19], [20, 0, 5], [19, 5, 0]]


def test_svd_vectors_small_vocabulary_matches_dense_svd():
    rng = random.Random(0)
    sentences = [rng.sample("abcdefghijkl", 3) for _ in range(30)]
    vectors = train_svd_vectors(sentences, 4, 1)
    counts = count_cooccurrences(sentences, list(vectors))
    totals = counts.sum(1)
    ratios = counts.toarray() / np.outer(totals, totals**0.75 / (totals**0.75).sum())
    ppmi = np.log(np.maximum(ratios, 1))
    np.testing.assert_allclose(compute_ppmi(counts).toarray(), ppmi, atol=1e-12)
    left_vectors, singular_values, _ = np.linalg.svd(ppmi)
    expected = (left_vectors * np.sqrt(singular_values))[:, :4]
    expected *= np.sign(expected[np.abs(expected).argmax(0), np.arange(4)])
    expected /= np.linalg.norm(expected, axis=1).mean()
    np.testing.assert_allclose(stack_vectors(vectors), expected, atol=1e-5)


def test_svd_vectors_shuffled_texts_give_identical_asset():
    def build_asset(seed):
        split = make_split(*random.Random(seed).sample(QUESTIONS, len(QUESTIONS)))
        return build_vectors("train:svd", split, 0, 16).buffer

    assert build_asset(0) == build_asset(1)


def test_svd_vectors_words_with_similar_contexts_are_similar():
    questions = generate_synthetic_split("synthetic/train") + QUESTIONS
    vectors = train_svd_vectors([t.split() for q in questions for t in (q.text, q.context)], 16, 2)

    def compute_similarity(word):
        return 1 - distance.cosine(vectors["mill"], vectors[word])

    related = map(compute_similarity, ["tower", "bridge", "canal", "chapel"])
    unrelated = map(compute_similarity, ["workers", "Who", "retired"])
    assert min(related) > max(unrelated) + 0.2


@pytest.mark.parametrize(
    ("sentences", "expected_words"),
    [([["b", "a", "once"], ["a", "b", "b"]], ["b", "a"]), ([["a"], ["a"]], ["a"])],
)
def test_svd_vectors_tiny_vocabulary_is_zero_padded(sentences, expected_words):
    vectors = train_svd_vectors(sentences, 8, 2)
    table = stack_vectors(vectors)
    assert list(vectors) == expected_words and table.shape == (len(expected_words), 8)
    assert np.isfinite(table).all() and not table[:, len(expected_words) :].any()


def test_svd_vectors_no_repeated_word_is_rejected():
    with pytest.raises(UserError, match="no word occurs 2 times"):
        build_vectors("train:svd", make_split(make_question("Ann built one.")), 0, 8)


def test_train_svd_source_requires_no_gensim(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    overrides = {"vectors.glove": "train:svd", "budget.epochs": 0.2}
    run = train("fast", overrides, out=tmp_path, demo=True)
    assert run.rank_trials()
