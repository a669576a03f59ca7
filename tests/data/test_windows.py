import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bidaf.data.windows import (
    Windows,
    crop_windows,
    make_bucketed_batches,
    make_inference_batches,
    make_sliding_windows,
)
from tests.helpers import make_question, make_split


@given(st.integers(1, 1500), st.integers(16, 400), st.data())
def test_sliding_windows_cover_context_and_contain_answer(length, size, data):
    position = data.draw(st.integers(0, length - 1))
    split = make_split(make_question("a " * length, "a", 2 * position))
    windows = make_sliding_windows(split, np.arange(1), size)
    covered = {
        position
        for offset, window_length in zip(windows.offset, windows.length, strict=True)
        for position in range(offset, offset + window_length)
    }
    assert covered == set(range(length)) and windows.length.max() <= size
    has_answer = windows.get_answer_spans(split)[:, 0] > 0
    assert has_answer.any() and (length < 2 * size + 1 or not has_answer.all())
    cropped = crop_windows(split, windows, 8, np.random.default_rng(0))
    assert ((cropped.get_answer_spans(split)[:, 0] > 0) == has_answer).all()


def test_bucketed_batches_contain_each_window_once(preprocessor):
    windows = make_sliding_windows(
        preprocessor.train_split, np.arange(len(preprocessor.train_split)), 400
    )
    batches = make_bucketed_batches(windows, 7, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(windows)))


@given(st.integers(0, 99), st.integers(1, 4000), st.integers(1, 40_000))
def test_inference_batches_contain_each_window_once_within_token_limit(
    seed, max_length, token_count
):
    lengths = np.random.default_rng(seed).integers(0, max_length + 1, 200)
    batches = make_inference_batches(
        Windows(np.arange(200), np.zeros(200, int), lengths), token_count
    )
    assert sorted(np.concatenate(batches)) == list(range(200))
    assert all(
        len(rows) and lengths[rows].sum() <= 2 * token_count + max_length for rows in batches
    )
