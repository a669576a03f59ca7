"""What retraining over fresh seeds shows about a search's best configs."""

import contextlib
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from bidaf.data.split import TokenizedSplit
from bidaf.errors import CorruptFileError, format_first_items
from bidaf.formatting import SCORE_TITLES
from bidaf.inference.decoding import SpanPredictions
from bidaf.inference.statistics import (
    bootstrap_cluster_variance,
    compute_confidence_interval,
    estimate_trial_variance,
    get_cluster_ids,
)
from bidaf.inference.thresholds import ThresholdScorer
from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, Trial


@dataclass(frozen=True)
class Retraining:
    """The result of `retrain`.

    Attributes:
        run: The new run, a grid with a variant `trial-N` for each config.
        metric: The score by which the search ranked its winner, such as `"tuned_f1"` or `"nll"`.
        rows: A dict for each config, in the search's order, so the first is its winner. A value
            that too few seeds leave undefined is None. The columns are:

            - `trial`, `search_score`: the config's trial in the search, and its score there.
            - `seeds`: the number of fresh seeds that completed.
            - `mean`, `low`, `high`: their mean score on dev, and its 95% interval over seeds.
            - `overstated`: by how much `search_score` is better than `mean`. None if the trial
              did not complete.
            - `difference`, `difference_low`, `difference_high`: `mean` minus the winner's, and its
              95% interval over seeds and, except for NLL, over dev articles. None for the winner.
            - `verdict`: `winner`, or against it `worse`, `better` or `not distinguishable`.
        notes: Sentences that state the conclusion, what was measured, and caveats.
    """

    run: Run
    metric: str
    rows: list[dict[str, Any]]
    notes: list[str]

    def format_rows(self) -> list[dict[str, Any]]:
        """Return `rows` for display, with each estimate and its interval as one string."""
        decimals = 3 if self.metric == "nll" else 2

        def format_estimate(row: dict[str, Any], *names: str, sign: str = "") -> str:
            texts = [f"{row[name]:{sign}.{decimals}f}" for name in names if row[name] is not None]
            return "{} ({}, {})".format(*texts) if len(texts) == 3 else "".join(texts)

        difference_names = "difference", "difference_low", "difference_high"
        return [
            {
                "trial": row["trial"],
                "in search": format_estimate(row, "search_score"),
                "seeds": row["seeds"],
                "mean (95%)": format_estimate(row, "mean", "low", "high"),
                "overstated": format_estimate(row, "overstated", sign="+"),
                "minus winner (95%)": format_estimate(row, *difference_names, sign="+"),
                "verdict": row["verdict"],
            }
            for row in self.rows
        ]


class _SeedScores(NamedTuple):
    """The scores of one config's completed seeds."""

    scores: list[float]
    question_scores: np.ndarray | None  # [question], the mean over seeds.


def get_variant_name(trial: Trial) -> str:
    """Return the label of a search's trial in the grid that retrains it."""
    return f"trial-{trial.number}"


def _get_best(run: Run, trial: Trial) -> Evaluation:
    best = trial.get_best_evaluation(run.objective)
    assert best
    return best


def _score_questions(run: Run, trial: Trial, metric: str, dev: TokenizedSplit) -> np.ndarray:
    answers = run.load_asset(trial.get_answers_path(_get_best(run, trial).step))
    spans = SpanPredictions.from_asset(answers)
    is_tuned = metric.startswith("tuned_")
    scores = (
        ThresholdScorer(spans, dev).score_out_of_fold() if is_tuned else spans.compute_scores(dev)
    )
    return 100 * (scores.f1 if metric.endswith("f1") else scores.exact)


def _collect_scores(run: Run, variant: str, metric: str, dev: TokenizedSplit) -> _SeedScores:
    trials = [
        t for t in run.trials if t.params.get("variant") == variant and t.state == "completed"
    ]
    question_scores = None
    if trials and metric != "nll":
        with contextlib.suppress(CorruptFileError):  # The interval is then over seeds alone.
            question_scores = np.mean([_score_questions(run, t, metric, dev) for t in trials], 0)
    return _SeedScores([getattr(_get_best(run, t), metric) for t in trials], question_scores)


def _compare_with_winner(
    group: _SeedScores, winner: _SeedScores, sign: int, dev: TokenizedSplit
) -> dict[str, Any]:
    difference = low = high = verdict = None
    if group is winner:
        verdict = "winner"
    elif min(len(group.scores), len(winner.scores)) > 1:
        difference = fmean(group.scores) - fmean(winner.scores)
        components = estimate_trial_variance(group.scores) + estimate_trial_variance(winner.scores)
        if group.question_scores is not None and winner.question_scores is not None:
            differences = group.question_scores - winner.question_scores
            components.append(bootstrap_cluster_variance(differences, get_cluster_ids(dev)))
        low, high = compute_confidence_interval(difference, components)
        verdict = "better" if sign * difference > 0 else "worse"
        verdict = "not distinguishable" if low <= 0 <= high else verdict
    return {
        "difference": difference,
        "difference_low": low,
        "difference_high": high,
        "verdict": verdict,
    }


def _summarize_seeds(
    trial: Trial, search_score: float, scores: list[float], sign: int
) -> dict[str, Any]:
    mean = fmean(scores) if scores else None
    low = high = overstated = None
    if mean is not None and len(scores) > 1:
        low, high = compute_confidence_interval(mean, estimate_trial_variance(scores))
    if mean is not None and trial.state == "completed":
        overstated = sign * (search_score - mean)
    row = {"trial": trial.number, "search_score": search_score, "seeds": len(scores)}
    return row | {"mean": mean, "low": low, "high": high, "overstated": overstated}


def _state_conclusion(rows: list[dict[str, Any]]) -> str:
    def list_trials(*verdicts: str | None) -> str:
        return ", ".join(str(row["trial"]) for row in rows if row["verdict"] in verdicts)

    winner = f"The search's winner, trial {rows[0]['trial']},"
    if len(rows) == 1:
        return f"{winner} is the only config, so nothing is compared."
    if better := list_trials("better"):
        return f"{winner} is worse than trial(s) {better}."
    if unclear := list_trials("not distinguishable", None):
        return f"{winner} cannot be distinguished from trial(s) {unclear}."
    return f"{winner} is better than each runner-up."


def _list_changed_keys(source: Run, trials: list[Trial], run: Run) -> list[str]:
    """Return what, beside the seed, makes the retrained trials differ from the search's."""
    old, new = (
        {"budget.epochs": r.manifest.search.budget.epochs, "objective": r.objective}
        | {key: value for key, value in r.manifest.inputs.items() if key != "data.test"}
        for r in (source, run)
    )
    keys = {key for key, value in new.items() if old.get(key) != value}
    settings_by_variant = {get_variant_name(trial): trial.settings for trial in trials}
    for trial in run.trials:
        settings = settings_by_variant.get(trial.params.get("variant", ""), trial.settings)
        keys |= {key for key, value in trial.settings.items() if settings.get(key, value) != value}
    return sorted(keys - {"train.seed"})


def _list_caveats(source: Run, trials: list[Trial], run: Run) -> list[str]:
    caveats = []
    if keys := _list_changed_keys(source, trials, run):
        caveats.append(f"`overstated` includes the effect of changing {', '.join(keys)}.")
    if numbers := [trial.number for trial in trials if trial.state != "completed"]:
        caveats.append(
            f"Trial(s) {format_first_items(numbers)} did not complete in the search, so their "
            "scores there are not comparable."
        )
    completed_count = sum(trial.state == "completed" for trial in run.trials)
    if missing_count := max(len(run.manifest.search.points) - completed_count, 0):
        caveats.append(f"{missing_count} retraining(s) did not complete, and are excluded.")
    return caveats


def summarize_retraining(source: Run, trials: list[Trial], run: Run) -> Retraining:
    """Compare the grid `run` with `trials`, the best of `source`, whose winner is the first.

    The winner was chosen before these seeds ran, so comparing with it adds no selection bias.
    """
    bests = [_get_best(source, trial) for trial in trials]
    metric = bests[0].get_ranking_field(source.objective)
    if any(getattr(best, metric) is None for best in bests):  # Release 0.7.0 tuned no threshold.
        metric = source.objective
    sign, dev = -1 if metric == "nll" else 1, run.load_split("dev")
    groups = [_collect_scores(run, get_variant_name(trial), metric, dev) for trial in trials]
    rows = [
        _summarize_seeds(trial, getattr(best, metric), group.scores, sign)
        | _compare_with_winner(group, groups[0], sign, dev)
        for trial, best, group in zip(trials, bests, groups, strict=True)
    ]
    has_articles = all(group.question_scores is not None for group in groups if group.scores)
    method = (
        f"Scores are {SCORE_TITLES[metric]} on {'synthetic ' if run.synthetic else ''}dev data, at "
        "each trial's best checkpoint. A mean's interval is over seeds, and a difference's is over "
        f"seeds{' and articles' if has_articles else ''}."
    )
    notes = [_state_conclusion(rows), method, *_list_caveats(source, trials, run)]
    return Retraining(run, metric, rows, notes)
