import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidaf.inference.decoding import SpanLogProbs, average_log_probs
from tests.helpers import make_question, make_split

CONTEXT_LENGTHS = st.lists(st.integers(0, 30), min_size=1, max_size=6)


def generate_log_probs(lengths, rng, scale=3.0):
    bounds = np.cumsum([0, *(length + 1 for length in lengths)])
    return SpanLogProbs(
        rng.normal(0, scale, (2, bounds[-1])).astype(np.float32), bounds
    ).normalize()


def list_spans(length, max_answer):
    return [(s, e) for s in range(1, length + 1) for e in range(s, min(s + max_answer, length + 1))]


@given(CONTEXT_LENGTHS, st.integers(1, 20), st.integers(0, 99))
def test_decode_best_spans_matches_exhaustive_search(lengths, max_answer, seed):
    log_probs = generate_log_probs(lengths, np.random.default_rng(seed))
    spans = log_probs.decode_best_spans(max_answer)
    for row, length in enumerate(lengths):
        start, end = log_probs.values[:, log_probs.bounds[row] :]
        allowed = list_spans(length, max_answer)
        best = max(allowed, key=lambda span: start[span[0]] + end[span[1]], default=(0, 0))
        assert (spans.start[row], spans.end[row]) == best


@given(CONTEXT_LENGTHS, st.integers(1, 20), st.integers(1, 40), st.integers(0, 99))
def test_decode_top_spans_matches_exhaustive_search(lengths, max_answer, top_k, seed):
    log_probs = generate_log_probs(lengths, np.random.default_rng(seed))
    for row, spans in enumerate(log_probs.decode_top_spans(max_answer, top_k)):
        start, end = log_probs.values[:, log_probs.bounds[row] :]
        allowed = [(s, e, start[s] + end[e]) for s, e in list_spans(lengths[row], max_answer)]
        assert spans == sorted(allowed, key=lambda span: -span[2])[:top_k]


@pytest.mark.parametrize(("position", "text"), [(0, ""), (1, "first"), (3, "last")])
def test_decode_texts_distinguishes_boundary_tokens_from_null_position(position, text):
    values = np.zeros((2, 4), np.float32)
    values[:, position] = 9
    spans = SpanLogProbs(values, np.array([0, 4])).decode_best_spans(5)
    assert spans.decode_texts(make_split(make_question("first middle last"))) == [text]


@given(
    CONTEXT_LENGTHS,
    st.integers(1, 5),
    st.integers(0, 99),
    st.sampled_from(["log_probability", "probability"]),
)
def test_average_log_probs_has_at_most_the_mean_member_nll(lengths, member_count, seed, combine):
    rng = np.random.default_rng(seed)
    members = [generate_log_probs(lengths, rng, rng.uniform(0, 30)) for _ in range(member_count)]
    weights = rng.dirichlet(np.ones(member_count))
    gold = rng.integers(np.add(lengths, 1)[:, None], size=(len(lengths), 2))
    mean_nll = sum(w * member.compute_nll(gold) for member, w in zip(members, weights, strict=True))
    averaged = average_log_probs(zip(members, weights, strict=True), combine)
    assert averaged.compute_nll(gold) <= mean_nll + 1e-4
    np.testing.assert_allclose(np.exp(averaged.values).sum(1), len(lengths), rtol=1e-4)
