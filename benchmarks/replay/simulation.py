"""A discrete-event simulation of one search on several workers."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from benchmarks.replay.problem import EVALUATION_EPOCHS, CurvePoint, Problem
from bidaf.settings import FlatConfig

# Each start and each resume of a trial, in full trials. BiDAF's trials pay less.
START_COMPUTE = 0.005


class SearchMethod(Protocol):
    """A sampler and a scheduler, as the simulation drives them."""

    def start_trial(self) -> tuple[int, FlatConfig] | None:
        """Return the number and the params of a new or paused trial, for a free worker."""

    def discard_trial(self, trial_number: int) -> None:
        """Take note that the problem has no config left for this new trial, or any later one."""

    def report_evaluation(self, trial_number: int, index: int, point: CurvePoint) -> bool:
        """Take a trial's evaluation number `index`. Return True if the trial continues."""

    def report_progress(self, trial_number: int, epochs: float) -> bool:
        """Take a trial's progress between evaluations. Return True if the trial continues."""
        return True


class _Interval(NamedTuple):
    """A worker's training of one trial, up to its evaluation number `stage`."""

    end_time: float
    start_time: float
    trial_number: int
    stage: int

    def interpolate_epochs(self, time: float) -> float:
        start, end = (0, *EVALUATION_EPOCHS)[self.stage : self.stage + 2]
        if time <= self.start_time:
            return start
        return start + (end - start) * (time - self.start_time) / (self.end_time - self.start_time)


def simulate_search(
    method: SearchMethod, problem: Problem, worker_count: int
) -> Iterator[CurvePoint]:
    """Yield each evaluation's loss, with the compute that all workers have spent by then."""
    look_up_curve, curves = problem.create_lookup(), dict[int, list[CurvePoint]]()
    evaluation_counts: dict[int, int] = {}
    intervals: list[_Interval] = []  # A heap.
    time = compute = 0.0

    def start_interval(trial_number: int, start_time: float) -> None:
        index, curve = evaluation_counts[trial_number], curves[trial_number]
        duration = curve[index].compute - (curve[index - 1].compute if index else 0)
        heapq.heappush(intervals, _Interval(start_time + duration, start_time, trial_number, index))

    while True:
        while len(intervals) < worker_count and (trial := method.start_trial()):
            number, params = trial
            if number not in curves:
                if not (curve := look_up_curve(params)):
                    method.discard_trial(number)
                    continue
                curves[number], evaluation_counts[number] = curve, 0
            start_interval(number, time + START_COMPUTE)
        if not intervals:
            return
        compute += len(intervals) * (intervals[0].end_time - time)
        time, _, number, index = heapq.heappop(intervals)
        evaluation_counts[number], point = index + 1, curves[number][index]
        yield CurvePoint(compute, point.loss if math.isfinite(point.loss) else math.inf)
        if method.report_evaluation(number, index, point):
            start_interval(number, time)
        intervals[:] = [
            interval
            for interval in intervals
            if method.report_progress(interval.trial_number, interval.interpolate_epochs(time))
        ]
        heapq.heapify(intervals)
