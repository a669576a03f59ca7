"""Windows, the token ranges of a context that a model reads at once, and their batching."""

from dataclasses import dataclass

import numpy as np

from bidaf.data.split import TokenizedSplit

_BATCHES_PER_BUCKET = 100  # The examples of this many batches are sorted by length together.
# Batches of a multiple of this size fill the CPU kernels' tiles and divide evenly among 2 threads.
_BATCH_SIZE_MULTIPLE = 16
_MIN_WINDOW_COST = 32  # In tokens.


@dataclass(frozen=True)
class Windows:
    """Parallel arrays with one element per window."""

    question: np.ndarray  # Index of the question in its split.
    offset: np.ndarray  # Count of context tokens before the window.
    length: np.ndarray

    def __len__(self) -> int:
        return len(self.question)

    def __getitem__(self, rows: np.ndarray | slice) -> "Windows":
        return Windows(self.question[rows], self.offset[rows], self.length[rows])

    def get_answer_spans(self, split: TokenizedSplit) -> np.ndarray:
        """Return the first gold span fully inside each window, relative to it, or (0, 0)."""

        def make_relative(spans: np.ndarray) -> np.ndarray:
            spans = spans - self.offset[:, None]
            return spans * ((spans[:, 0] > 0) & (spans[:, 1] <= self.length))[:, None]

        labels, other_spans = make_relative(split.spans[self.question]), split.other_spans
        first_rows, end_rows = other_spans[:, 0].searchsorted([self.question, self.question + 1])
        for rank in range((end_rows - first_rows).max(initial=0)):
            is_unlabelled = (labels[:, 0] == 0) & (first_rows + rank < end_rows)
            candidates = other_spans[np.minimum(first_rows + rank, end_rows - 1), 1:]
            labels[is_unlabelled] = make_relative(candidates)[is_unlabelled]
        return labels

    def get_plausible_starts(self, split: TokenizedSplit) -> np.ndarray:
        """Return the start of an unanswerable question's plausible answer in each window, or 0."""
        starts = split.plausible_start[self.question] - self.offset
        return starts * ((starts > 0) & (starts <= self.length))


def make_sliding_windows(split: TokenizedSplit, questions: np.ndarray, size: int) -> Windows:
    """Return windows of at most `size` tokens that cover each context and overlap by >= 1/4."""
    lengths = split.context_length[questions]
    max_offsets = np.maximum(lengths - size, 0)
    counts = 1 + -(-max_offsets // (size - size // 4))
    rows = np.repeat(np.arange(len(questions)), counts)  # [window] -> index into `questions`
    indices_in_context = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    offsets = indices_in_context * max_offsets[rows] // np.maximum(counts - 1, 1)[rows]
    return Windows(questions[rows], offsets, np.minimum(lengths, size)[rows])


def make_training_windows(split: TokenizedSplit, questions: np.ndarray, size: int) -> Windows:
    """Return the sliding windows, and one centered on each answer that none of them contains.

    A question is excluded if its answer is unaligned or longer than `size` tokens.
    """
    windows = make_sliding_windows(split, questions, size)
    labelled = windows.question[windows.get_answer_spans(split)[:, 0] > 0]
    unlabelled = questions[(split.spans[questions, 0] != 0) & ~np.isin(questions, labelled)]
    start, end = split.spans[unlabelled].T
    fits = (start > 0) & (end - start < size)
    windows, added = windows[~np.isin(windows.question, unlabelled[~fits])], unlabelled[fits]
    offsets = np.clip((start + end - 1 - size)[fits] // 2, 0, split.context_length[added] - size)
    return Windows(
        np.concatenate([windows.question, added]),
        np.concatenate([windows.offset, offsets]),
        np.concatenate([windows.length, np.full(len(added), size)]),
    )


def crop_windows(
    split: TokenizedSplit, windows: Windows, size: int, rng: np.random.Generator
) -> Windows:
    """Return a random crop of each window that contains its answer or its plausible answer."""
    start, end = windows.get_answer_spans(split).T
    plausible_starts = windows.get_plausible_starts(split)
    random_positions = 1 + rng.integers(np.maximum(windows.length, 1))
    anchors = np.where(plausible_starts > 0, plausible_starts, random_positions)
    start, end = np.where(start > 0, start, anchors), np.where(start > 0, end, anchors)
    length = np.minimum(windows.length, np.maximum(size, end - start + 1))
    slack = np.maximum(length - (end - start + 1), 0)
    left_margin = slack // 10 + rng.integers(slack * 4 // 5 + 1)
    shift = np.clip(start - 1 - left_margin, 0, windows.length - length)
    return Windows(windows.question, windows.offset + shift, length)


def make_bucketed_batches(
    windows: Windows, batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return one epoch's shuffled batches, each the indices of windows of similar length."""
    order = rng.permutation(len(windows))
    bucket_ids = np.arange(len(order)) // (batch_size * _BATCHES_PER_BUCKET)
    order = order[np.lexsort((windows.length[order], bucket_ids))]
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [batches[index] for index in rng.permutation(len(batches))]


def make_inference_batches(windows: Windows, tokens_per_batch: int) -> list[np.ndarray]:
    """Return batches of window indices, each with about `tokens_per_batch` context tokens."""
    order = np.argsort(windows.length, kind="stable")
    costs = np.maximum(windows.length[order], _MIN_WINDOW_COST)
    bounds = np.flatnonzero(np.diff(np.cumsum(costs) // tokens_per_batch)) + 1
    can_align = costs[bounds] * _BATCH_SIZE_MULTIPLE <= tokens_per_batch
    bounds = np.unique(bounds - can_align * (bounds % _BATCH_SIZE_MULTIPLE))
    return np.split(order, bounds[bounds > 0])
