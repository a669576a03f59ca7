"""Evaluation during training: which steps are evaluated, and the metrics of an evaluation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidaf.data.collation import Collator
from bidaf.inference.decoding import SpanLogProbs, get_default_threshold
from bidaf.inference.thresholds import ThresholdScorer
from bidaf.runs.schema import Evaluation
from bidaf.train.batch_sampler import TrainingBatchSampler
from bidaf.train.settings import TrainSettings

MIN_EVALUATION_INTERVAL_STEPS = 50
# Maps fields of `Evaluation` to the keys of the official SQuAD metrics.
_OFFICIAL_METRIC_KEYS = {
    "f1": "f1",
    "em": "exact",
    "avna": "AvNA",
    "answerable_f1": "HasAns_f1",
    "answerable_em": "HasAns_exact",
    "unanswerable_em": "NoAns_exact",
}


def compute_evaluation_steps(
    required_steps: set[int], interval_steps: int, total_steps: int
) -> list[int]:
    """Return `required_steps`, the last step, and the periodic steps not close to any of them."""
    interval_steps = max(interval_steps, MIN_EVALUATION_INTERVAL_STEPS)
    required_steps = required_steps | {total_steps}
    skip_distance = interval_steps // 2 + 1  # The 1 allows for rounding epochs to steps.
    periodic_steps = {
        step
        for step in range(interval_steps, total_steps, interval_steps)
        if all(abs(step - required_step) > skip_distance for required_step in required_steps)
    }
    return sorted(required_steps | periodic_steps)


class EvaluationSchedule:
    """The steps at which a trial is evaluated: rungs, snapshots, periodic steps and the last."""

    def __init__(
        self,
        settings: TrainSettings,
        batch_sampler: TrainingBatchSampler,
        rung_epochs: Sequence[float],
    ) -> None:
        self.rung_by_step = {
            batch_sampler.epochs_to_steps(epochs): rung for rung, epochs in enumerate(rung_epochs)
        }
        self.snapshot_steps = settings.schedule.get_snapshot_steps(batch_sampler.total_steps)
        self._steps = compute_evaluation_steps(
            {*self.rung_by_step, *self.snapshot_steps},
            batch_sampler.epochs_to_steps(settings.eval_every),
            batch_sampler.total_steps,
        )

    def get_next_step(self, curve: Sequence[Evaluation]) -> int:
        """Return the first evaluation step after the evaluations already recorded in `curve`."""
        last_evaluated_step = curve[-1].step if curve else 0
        return next(step for step in self._steps if step > last_evaluated_step)


@dataclass(frozen=True)
class Evaluator:
    """Predicts the dev split and computes the metrics of an `Evaluation`."""

    # Takes a split's collator and the question indices, or None for all questions.
    predict_log_probs: Callable[[Collator, np.ndarray | None], SpanLogProbs]
    train_collator: Collator
    train_questions: np.ndarray  # The indices of the fixed sample that `train_nll` is measured on.
    dev_collator: Collator
    max_answer_length: int

    def predict_dev_log_probs(self) -> SpanLogProbs:
        """Return the start and end log-probabilities of every dev question."""
        return self.predict_log_probs(self.dev_collator, None)

    def compute_metrics(self, dev_log_probs: SpanLogProbs) -> dict[str, Any]:
        """Return the metric fields of an `Evaluation`. Train and dev NLL use the same method."""
        train_split, dev_split = self.train_collator.split, self.dev_collator.split
        train_log_probs = self.predict_log_probs(self.train_collator, self.train_questions)
        scorer = ThresholdScorer(dev_log_probs.decode_best_spans(self.max_answer_length), dev_split)
        untuned_metrics = scorer.score(get_default_threshold(dev_split)).aggregate_metrics()
        tuned_scores = scorer.score_out_of_fold()
        tuned_metrics = tuned_scores.aggregate_metrics()
        return {
            "nll": dev_log_probs.compute_nll(dev_split.spans),
            "train_nll": train_log_probs.compute_nll(train_split.spans[self.train_questions]),
            **{
                field: untuned_metrics[key]
                for field, key in _OFFICIAL_METRIC_KEYS.items()
                if key in untuned_metrics
            },
            "tuned_f1": tuned_metrics["f1"],
            "tuned_em": tuned_metrics["exact"],
            "threshold": scorer.tune(),
            "beats_no_answer": scorer.beats_no_answer(tuned_scores.f1),
        }

    def evaluate_model(self) -> tuple[dict[str, Any], SpanLogProbs] | None:
        """Return the metrics and the dev log-probabilities, or None if the model has diverged."""
        with np.errstate(invalid="ignore"):
            dev_log_probs = self.predict_dev_log_probs()
        if not np.isfinite(dev_log_probs.values).all():
            return None
        metrics = self.compute_metrics(dev_log_probs)
        return (metrics, dev_log_probs) if math.isfinite(metrics["train_nll"]) else None
