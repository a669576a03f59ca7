"""Runs with fake predictions, to test analysis at sizes that would take days to train."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fake_search import run_fake_search
from bidaf.data.split import TokenizedSplit
from bidaf.inference.decoding import SpanLogProbs
from bidaf.runs.reader import Run
from bidaf.storage.tensor_files import serialize_arrays

_MAX_ANSWER_LENGTH = 15


def generate_fake_log_probs(
    dev: TokenizedSplit, rng: np.random.Generator, gold_logit: float = 5.0
) -> SpanLogProbs:
    """Return random predictions that favor the gold span, a distractor and the null span.

    `gold_logit` is the mean logit of the gold span. The other two have means of 4 and 3.
    """
    bounds = np.concatenate([[0], np.cumsum(dev.context_length + 1)])
    logits = rng.standard_normal((2, bounds[-1]), np.float32)
    distractors = 1 + (rng.random(len(dev)) * dev.context_length).astype(int)
    for positions, mean_logit in ((dev.spans.T.clip(0), gold_logit), (distractors, 4), (0, 3)):
        columns = np.broadcast_to(bounds[:-1] + positions, (2, len(dev)))
        logits[np.arange(2)[:, None], columns] += rng.normal(mean_logit, 1.5, len(dev))
    return SpanLogProbs(logits, bounds).normalize()


def add_noise(log_probs: SpanLogProbs, rng: np.random.Generator, scale: float) -> SpanLogProbs:
    """Return `log_probs` plus Gaussian noise of standard deviation `scale`, renormalized."""
    noise = scale * rng.standard_normal(log_probs.values.shape, np.float32)
    return SpanLogProbs(log_probs.values + noise, log_probs.bounds).normalize()


def create_fake_run(
    output_directory: Path,
    overrides: dict[str, Any],
    predicted_trial_count: int,
    predict_log_probs: Callable[[TokenizedSplit, int], SpanLogProbs],
) -> Run:
    """Run a fake search, and store `predict_log_probs(dev, rank)` for its best trials."""
    run = run_fake_search(output_directory, {"sampler": "random", **overrides})
    dev = run.load_split("dev")
    for rank, (trial, best) in enumerate(run.rank_trials()[:predicted_trial_count]):
        log_probs = predict_log_probs(dev, rank)
        spans = log_probs.decode_best_spans(_MAX_ANSWER_LENGTH)
        run.directory.write_bytes(
            trial.get_answers_path(best.step), spans.to_asset(dev, _MAX_ANSWER_LENGTH).buffer
        )
        run.directory.write_bytes(trial.get_log_probs_path(best.step), log_probs.to_asset().buffer)
        run.directory.write_bytes(
            trial.get_weights_path(best.step), serialize_arrays({"rank": np.array([rank])})
        )
    return Run(output_directory)
