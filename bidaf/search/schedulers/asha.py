"""Asynchronous successive halving (ASHA), with pausing and a minimum of completed trials."""

import bisect
import itertools
import math
from collections import defaultdict
from typing import Any

from bidaf.runs.schema import Evaluation, Trial
from bidaf.search.schedulers.base import Decision, RankKey, Scheduler
from bidaf.search.state import SearchState

RungScores = list[tuple[float, float]]  # Rung index and score. The final score has index infinity.
MAX_STOP_FRACTION = 2 / 3  # Of a trial. Stopping it later would save too little.
_MIN_FIRST_RUNG_PROMOTIONS = 3  # The first rung is cheap, and its early leaders rarely last.
_MIN_PROMOTIONS_BEFORE_LATE_STAGE = 6  # From the first rung, before any from the second.
_TIME_MARGIN = 3  # A trial slows down as its crops grow, and may have to wait for a worker.


def _count_better(score: float, sorted_scores: list[float]) -> int:
    return len(sorted_scores) - bisect.bisect_right(sorted_scores, score)


def _count_promotions(result_count: float, reduction: float, minimum: int = 1) -> float:
    return max(math.ceil(result_count / reduction), min(result_count, minimum))


def _is_promoted(score: float, scores: list[float], reduction: float, minimum: int = 1) -> bool:
    return _count_better(score, scores) < _count_promotions(len(scores), reduction, minimum)


def rank_rung_scores(trials: dict[int, RungScores], reduction: float) -> dict[int, RankKey]:
    """Rank trials by the highest rung from which they are promoted now, then by their next score.

    A poor trial thus gains nothing by having started early and run to the end. A trial with no
    scores ranks last.
    """
    scores_by_rung: dict[float, list[float]] = defaultdict(list)
    for rung, score in sorted(itertools.chain.from_iterable(trials.values())):
        scores_by_rung[rung].append(score)

    def compute_rank_key(rung_scores: RungScores) -> RankKey:
        next_result = -1.0, 0.0
        for rung, score in reversed(rung_scores):
            if _is_promoted(score, scores_by_rung[rung], reduction):
                return (rung, *next_result) if next_result[0] > rung else (rung, -1, score)
            next_result = rung, score
        return -1, *next_result

    return {number: compute_rank_key(rung_scores) for number, rung_scores in trials.items()}


class AshaScheduler(Scheduler):
    """Promotes the best 1 / `asha.reduction` of the trials at each rung."""

    def __init__(self, settings: Any, state: SearchState) -> None:
        super().__init__(settings, state)
        self._asha, self._max_epochs = state.config.asha, state.config.budget.epochs
        self._scores: dict[int, list[float]] = defaultdict(list)  # Sorted, by rung.
        for trial in state.trials:
            for evaluation in trial.curve:
                self._record_score(evaluation)

    def _get_score(self, evaluation: Evaluation) -> float:
        return evaluation.get_signed_metric(self._asha.metric)

    def _record_score(self, evaluation: Evaluation) -> None:
        if evaluation.rung is not None:
            bisect.insort(self._scores[evaluation.rung], self._get_score(evaluation))

    def get_evaluation_epochs(self, steps_per_epoch: float) -> list[float]:
        first = max(self._asha.first_rung, self._asha.least_steps / steps_per_epoch)
        last = self._max_epochs * MAX_STOP_FRACTION
        rung_count = math.floor(math.log(last / first, self._asha.reduction) + 1e-9) + 1
        return [first * self._asha.reduction**rung for rung in range(rung_count)]

    def _can_pause(self, trial: Trial) -> bool:
        """Return True if pausing is on, and `budget.hours` allows completing `trial` afterwards."""
        if not (self._asha.pause and trial.curve):
            return False
        full_trial_seconds = trial.seconds * self._max_epochs / trial.curve[-1].epochs
        return _TIME_MARGIN * full_trial_seconds < self.state.remaining_seconds

    def _should_stop(self, trial: Trial) -> bool:
        """Return True if `trial` is not among the best at its latest rung.

        The first results at a rung are promoted for lack of others, so this is checked again as
        more arrive.
        """
        latest = next((e for e in reversed(trial.curve) if e.rung is not None), None)
        if latest is None or latest.rung is None:
            return False
        # A sampler that improves would displace every leader before it completes.
        is_committed = latest.rung > 0 and self.state.unstarted_count
        last_stop = max(0 if is_committed else self._max_epochs * MAX_STOP_FRACTION, latest.epochs)
        if self.state.get_trained_epochs(trial) > last_stop:
            return False
        # A next-best trial is retained only if it takes no time from new trials.
        can_wait = self._can_pause(trial) or not self.state.unstarted_count
        minimum = self._asha.min_completed_trials if can_wait else 1
        scores = self._scores[latest.rung]
        return not _is_promoted(self._get_score(latest), scores, self._asha.reduction, minimum)

    def _should_pause(self, trial: Trial) -> bool:
        """Return True if `trial` is at a rung, and its worker is better spent on a new trial."""
        if not (self.state.unstarted_count and self._can_pause(trial)):
            return False
        last = trial.curve[-1]
        if last.rung is None or self.state.get_trained_epochs(trial) > last.epochs:
            return False
        scores, reduction = self._scores[last.rung], self._asha.reduction
        better_count = _count_better(self._get_score(last), scores)
        certain_count = len(scores) // reduction  # No later result can reduce the promotions.
        if last.rung == 0:
            return certain_count < _MIN_FIRST_RUNG_PROMOTIONS or better_count >= certain_count
        if len(self._scores[0]) // reduction < _MIN_PROMOTIONS_BEFORE_LATE_STAGE:
            return True
        # The leader needs no rivals at its rung, so that a complete model exists early.
        return better_count >= max(certain_count, 1) or self._is_late_stage_full(trial)

    def _is_late_stage_full(self, trial: Trial) -> bool:
        """Return True if no more workers may train past the second rung.

        One always may. Beyond that, their fraction is that of the trials that have started.
        """
        state = self.state
        others = [
            other
            for other in state.trials
            if other.state == "running"
            and other.number != trial.number
            and other.number not in state.waiting
        ]
        late_count = sum(any(e.rung == 1 for e in other.curve) for other in others)
        worker_count, trial_count = len(others) + 1, len(state.trials)
        limit = worker_count * trial_count // (trial_count + state.unstarted_count)
        return late_count >= max(limit, 1)

    def on_trial_result(self, trial: Trial, evaluation: Evaluation | None) -> Decision:
        if evaluation:
            self._record_score(evaluation)
        if self._should_stop(trial):
            return Decision.STOP
        return Decision.PAUSE if self._should_pause(trial) else Decision.CONTINUE

    def get_resume_order(self, trial: Trial) -> tuple[float, float]:
        """The least trained go first, as their results may stop the others. Then the best."""
        loss = -self._get_score(trial.curve[-1]) if trial.curve else 0
        return self.state.get_trained_epochs(trial), loss

    def _list_rung_scores(self, trial: Trial) -> RungScores:
        objective = self.state.config.objective
        scores: RungScores = [
            (e.rung, self._get_score(e)) for e in trial.curve if e.rung is not None
        ]
        if trial.state == "completed" and (best := trial.get_best_evaluation(objective)):
            scores.append((math.inf, best.get_signed_metric(objective)))
        return scores

    def compute_rank_keys(self) -> dict[int, RankKey]:
        rung_scores = {
            trial.number: [] if trial.has_failed else scores
            for trial in self.state.trials
            if (scores := self._list_rung_scores(trial)) or trial.has_failed
        }
        return rank_rung_scores(rung_scores, self._asha.reduction)

    def estimate_remaining_epochs(self) -> float:
        """Follow the trials through the rungs. The nth result at a rung is promoted with
        probability ceil(n / reduction) / n. Pausing promotes fewer, and a learning sampler more.
        """
        state, asha = self.state, self._asha
        active = [t for t in state.trials if t.state == "running" and not self._should_stop(t)]
        active_epochs = list(map(state.get_trained_epochs, active))
        expected_count, total = float(state.unstarted_count), 0.0  # Yet to enter the interval.
        levels = [0, *state.rungs, self._max_epochs]
        for rung, (start, end) in enumerate(itertools.pairwise(levels)):
            rung_counts = (sum(e.rung is not None for e in trial.curve) for trial in active)
            inside = [e for e, n in zip(active_epochs, rung_counts, strict=True) if n == rung]
            total += expected_count * (end - start) + sum(max(end - e, 0) for e in inside)
            arriving_count, result_count = expected_count + len(inside), len(self._scores[rung])
            ordinals = range(result_count + 1, result_count + round(arriving_count) + 1)
            promoted_count = sum(math.ceil(n / asha.reduction) / n for n in ordinals)
            missing_count = asha.min_completed_trials - result_count
            expected_count = max(promoted_count, min(arriving_count, missing_count))
        return total
