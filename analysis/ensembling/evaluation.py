"""Selecting an ensemble, and scoring the selection by cross-validation on dev."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from analysis.ensembling.candidates import Candidate, find_candidates_by_name, list_top_candidates
from analysis.ensembling.selection import MemberSelector
from analysis.run_collection import RunCollection
from bidaf.data.split import TokenizedSplit
from bidaf.errors import UserError
from bidaf.inference.answers import compute_no_answer_probability
from bidaf.inference.decoding import (
    ALWAYS_ANSWER,
    AveragingMethod,
    average_log_probs,
    get_default_threshold,
)
from bidaf.inference.statistics import (
    bootstrap_cluster_variance,
    compute_confidence_interval,
    get_cluster_ids,
    make_group_folds,
)
from bidaf.inference.thresholds import ThresholdScorer
from bidaf.runs.reader import format_baseline_score
from bidaf.settings import validate_choice

SELECTION_METHODS = ("ranked", "top", "greedy")
DEFAULT_METHOD, DEFAULT_SIZE, MAX_MEMBERS = "ranked", 8, 50
_FIXED_SIZE_METHODS = "top", "named"
_NEXT_BEST_COUNT = 2

# Maps a mask of dev questions to the members that are selected on those questions.
_SelectMembers = Callable[[np.ndarray], list[Candidate]]


class EnsemblePredictions:
    """The dev predictions of `members`, each weighted by the number of times that it is listed."""

    def __init__(
        self, members: Sequence[Candidate], combine: AveragingMethod, dev: TokenizedSplit
    ) -> None:
        self.weights = {member: count / len(members) for member, count in Counter(members).items()}
        log_probs = average_log_probs(
            ((member.log_probs, weight) for member, weight in self.weights.items()), combine
        )
        self.nll = log_probs.compute_nll(dev.spans)
        self.spans = log_probs.decode_best_spans(max(member.max_answer for member in self.weights))
        self.scorer = ThresholdScorer(self.spans, dev)
        self._default_threshold = get_default_threshold(dev)

    def compute_question_scores(self, threshold: float | None = None) -> np.ndarray:
        """Return scores in percent: [F1 or EM, question]. `threshold=None` is the untuned one."""
        scores = self.scorer.score(self._default_threshold if threshold is None else threshold)
        return 100 * np.stack([scores.f1, scores.exact])


@dataclass
class EnsembleResult:
    """The result of `ensemble`: the members, the no-answer threshold, and their scores.

    Attributes:
        members: Each member's weight, by trial name. The weights sum to 1. A snapshot that is
            not its trial's best checkpoint is named `TRIAL@STEP`.
        scores: The scores by name. Unless stated otherwise, each is a dict of `f1` and `em`, in
            percent, on dev.

            - `single_untuned`: the best single model at the untuned threshold.
            - `single`: the best single model, with its threshold tuned out of fold.
            - `untuned`: the ensemble at the untuned threshold.
            - `out_of_fold_untuned`: members selected out of fold, at the untuned threshold.
            - `out_of_fold`: members selected and threshold tuned out of fold.
            - `final`: the ensemble as exported. It was tuned on dev, so this is optimistic.
            - `no_answer`: always predicting no answer.
            - `nll`: the ensemble's dev NLL, a float.
            - `beats_no_answer`: whether the `out_of_fold` F1 exceeds the `no_answer` F1 with 95%
              confidence, a bool.
            - `gain`: `f1` is the `out_of_fold` F1 minus the `single` F1, and `low` and `high`
              are its paired 95% interval.
            - `test_untuned`, `test`: the test split at the untuned and at the exported
              threshold. Present only if this model has been scored with `test=True`.
        verdict: A sentence that states whether `scores["gain"]` is significant.
        threshold: The no-answer threshold, tuned on all of dev. The model predicts no answer if
            the null span's log-probability exceeds the best span's by more than this. Its sigmoid
            is the `threshold` of `Predictor.ask`.
        method: `"ranked"`, `"top"`, `"greedy"`, or `"named"` if the caller listed the members.
        combine: `"log_probability"` or `"probability"`.
    """

    runs: RunCollection
    method: str
    combine: AveragingMethod
    selected: list[Candidate]  # In selection order, with repeats.
    size_curve: list[dict[str, Any]]  # The scores at each size that was considered.
    predictions: EnsemblePredictions
    threshold: float
    best_single: Candidate  # At a tuned threshold.
    best_single_untuned: Candidate
    next_best: list[Candidate]  # The best candidates that were not selected.
    scores: dict[str, Any]

    @cached_property
    def members(self) -> dict[str, float]:
        """Return each member's weight, by trial name."""
        return {member.name: weight for member, weight in self.predictions.weights.items()}

    @property
    def verdict(self) -> str:
        """Return a sentence that states whether the gain over one model is significant."""
        gain, low, high = (self.scores["gain"][name] for name in ("f1", "low", "high"))
        estimate = f"{gain:+.2f} F1 out of fold, 95% interval {low:+.2f} to {high:+.2f}"
        if low > 0:
            return f"The ensemble gains over the best single model: {estimate}."
        return f"The ensemble shows no significant gain over the best single model: {estimate}."

    def describe_baseline(self) -> str:
        """Return a sentence with the no-answer baseline's F1, and a note if it is not beaten."""
        text = format_baseline_score(self.scores["no_answer"]["f1"])
        if self.scores["beats_no_answer"]:
            return text
        return f"{text} The ensemble does not beat that significantly."

    def build_score_rows(self) -> list[dict[str, Any]]:
        """Return a row of `score` (a description), `f1` and `em` for each kind of score."""
        probability = compute_no_answer_probability(self.threshold)
        decimal_count = 3 + int(abs(self.threshold) / np.log(10))  # More, close to 0 or 1.
        threshold = (
            "none" if self.threshold == ALWAYS_ANSWER else f"{probability:.{decimal_count}f}"
        )
        titles = {
            "single_untuned": f"Best single model ({self.best_single_untuned.name}), untuned",
            "single": f"Best single model ({self.best_single.name}), threshold tuned out of fold",
            "untuned": "Ensemble, untuned threshold",
            "out_of_fold_untuned": "Ensemble, members selected out of fold, untuned threshold",
            "out_of_fold": "Ensemble, members selected and threshold tuned out of fold",
            "final": f"Ensemble as exported (threshold {threshold}), tuned on all of dev",
            "test_untuned": "Test: ensemble, untuned threshold",
            "test": "Test: ensemble as exported, threshold tuned on dev",
        }
        return [
            {"score": title} | self.scores[name]
            for name, title in titles.items()
            if name in self.scores
        ]

    def build_member_rows(self) -> list[dict[str, Any]]:
        """Return a row for each member: its weight, dev scores and searched settings."""
        return [
            {
                "trial": member.name,
                "weight": weight,
                "f1": member.evaluation.f1,
                "tuned_f1": member.evaluation.tuned_f1,
                "nll": member.evaluation.nll,
                **member.trial_view.trial.params,
            }
            for member, weight in self.predictions.weights.items()
        ]


def _average_scores(question_scores: np.ndarray) -> dict[str, float]:
    return dict(zip(("f1", "em"), question_scores.mean(1).tolist(), strict=True))


class _EnsembleEvaluator:
    """Scores ensembles on dev. It caches predictions, since folds often select the same members."""

    def __init__(self, dev: TokenizedSplit, combine: AveragingMethod) -> None:
        self._dev, self._combine = dev, combine
        self._cluster_ids = get_cluster_ids(dev)
        self._cache: dict[frozenset[tuple[Candidate, int]], EnsemblePredictions] = {}

    def predict(self, members: list[Candidate]) -> EnsemblePredictions:
        """Return the dev predictions of the ensemble of `members`."""
        key = frozenset(Counter(members).items())
        if key not in self._cache:
            self._cache[key] = EnsemblePredictions(members, self._combine, self._dev)
        return self._cache[key]

    def compute_size_curve(
        self, members: list[Candidate], mask: np.ndarray
    ) -> list[dict[str, Any]]:
        """Return the tuned and untuned F1 on `mask` of each prefix of `members`."""
        rows = []
        for size, added in enumerate(members, 1):
            predictions = self.predict(members[:size])
            thresholds = {"tuned_f1": predictions.scorer.tune(mask), "f1": None}
            rows.append(
                {"size": size, "added": added.name}
                | {
                    name: round(float(predictions.compute_question_scores(t)[0, mask].mean()), 2)
                    for name, t in thresholds.items()
                }
            )
        return rows

    def select_best_prefix(self, members: list[Candidate], mask: np.ndarray) -> list[Candidate]:
        """Return the shortest prefix of `members` with the best tuned F1 on `mask`."""
        best_row = max(self.compute_size_curve(members, mask), key=lambda row: row["tuned_f1"])
        return members[: best_row["size"]]

    def cross_validate(self, select_members: _SelectMembers) -> tuple[np.ndarray, np.ndarray]:
        """Return the tuned and the untuned scores, each [F1 or EM, question].

        Each fold is scored with the members and the threshold that the other folds select.
        """
        tuned, untuned = np.zeros((2, 2, len(self._dev)))
        for held_out in make_group_folds(self._cluster_ids):
            predictions = self.predict(select_members(~held_out))
            threshold = predictions.scorer.tune(~held_out)
            tuned[:, held_out] = predictions.compute_question_scores(threshold)[:, held_out]
            untuned[:, held_out] = predictions.compute_question_scores()[:, held_out]
        return tuned, untuned

    def estimate_gain(self, f1: np.ndarray, baseline_f1: np.ndarray) -> dict[str, float]:
        """Return the mean of the per-question `f1 - baseline_f1`, with its 95% interval."""
        gains = f1 - baseline_f1
        variance = bootstrap_cluster_variance(gains, self._cluster_ids)
        low, high = compute_confidence_interval(float(gains.mean()), [variance], bound=100)
        return {"f1": float(gains.mean()), "low": low, "high": high}


def _parse_choice(flag: str, value: str, choices: tuple[str, ...]) -> Any:
    try:
        return validate_choice(value.replace("-", "_"), choices)
    except ValueError as error:
        raise UserError(f"--{flag} {value}: {error}") from error


def _resolve_method(method: str | None, size: int | None, members: Sequence[str]) -> str:
    """Validate the selection options, and return the method's name."""
    if members and (method or size):
        raise UserError("--members cannot be combined with --method or --size.")
    if size is not None and not 1 <= size <= MAX_MEMBERS:
        raise UserError(f"--size must be from 1 to {MAX_MEMBERS}; got {size}.")
    if members:
        return "named"
    return str(_parse_choice("method", method or DEFAULT_METHOD, SELECTION_METHODS))


def _make_ordering_function(
    selector: MemberSelector, candidates: list[Candidate], method: str, size: int
) -> _SelectMembers:
    if method == "named":
        return lambda _: candidates
    select_indices = selector.select_greedy if method == "greedy" else selector.select_top_k
    return lambda mask: [candidates[index] for index in select_indices(mask, size)]


def select_ensemble(
    runs: RunCollection,
    *,
    method: str | None = None,
    size: int | None = None,
    members: Sequence[str] = (),
    combine: str = "log_probability",
) -> EnsembleResult:
    """Select the members and the threshold on all of dev, and cross-validate that procedure."""
    averaging: AveragingMethod = _parse_choice("combine", combine, get_args(AveragingMethod))
    method = _resolve_method(method, size, members)
    candidates = (
        find_candidates_by_name(runs, list(members)) if members else list_top_candidates(runs)
    )
    selector = MemberSelector(candidates, runs.dev_split, averaging)
    evaluator = _EnsembleEvaluator(runs.dev_split, averaging)
    order_members = _make_ordering_function(selector, candidates, method, size or DEFAULT_SIZE)

    def select_members(mask: np.ndarray) -> list[Candidate]:
        ordered = order_members(mask)
        return (
            ordered
            if method in _FIXED_SIZE_METHODS
            else evaluator.select_best_prefix(ordered, mask)
        )

    all_questions = np.ones(len(runs.dev_split), bool)
    selected = select_members(all_questions)
    predictions = evaluator.predict(selected)
    threshold = predictions.scorer.tune()

    # The single-model baseline is selected on all of dev, which can only understate the gain.
    top_indices = selector.select_top_k(all_questions, len(selected) + _NEXT_BEST_COUNT)
    top_candidates = [candidates[index] for index in top_indices]
    best_single = top_candidates[0]
    best_single_untuned = max(
        (candidate for candidate in candidates if candidate.evaluation.is_above_baseline),
        key=lambda candidate: candidate.evaluation.f1,
        default=best_single,
    )

    tuned, untuned = evaluator.cross_validate(select_members)
    single_tuned, _ = evaluator.cross_validate(lambda _: [best_single])
    single_untuned = evaluator.predict([best_single_untuned]).compute_question_scores()
    scores = {
        "single_untuned": _average_scores(single_untuned),
        "single": _average_scores(single_tuned),
        "untuned": _average_scores(predictions.compute_question_scores()),
        "out_of_fold_untuned": _average_scores(untuned),
        "out_of_fold": _average_scores(tuned),
        "final": _average_scores(predictions.compute_question_scores(threshold)),
        "nll": predictions.nll,
        "no_answer": _average_scores(predictions.compute_question_scores(-np.inf)),
        "beats_no_answer": predictions.scorer.beats_no_answer(tuned[0] / 100),
        "gain": evaluator.estimate_gain(tuned[0], single_tuned[0]),
    }
    return EnsembleResult(
        runs=runs,
        method=method,
        combine=averaging,
        selected=selected,
        size_curve=[]
        if method in _FIXED_SIZE_METHODS
        else evaluator.compute_size_curve(order_members(all_questions), all_questions),
        predictions=predictions,
        threshold=threshold,
        best_single=best_single,
        best_single_untuned=best_single_untuned,
        next_best=[candidate for candidate in top_candidates if candidate not in selected],
        scores=scores,
    )
