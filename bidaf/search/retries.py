"""The retry policy for trials whose worker or storage failed."""

from collections import Counter

from bidaf.runs.schema import Trial

MAX_FAILURES_WITHOUT_PROGRESS = 3


class RetryPolicy:
    """Allows any number of failures, as long as a trial reaches a new step between them."""

    def __init__(self) -> None:
        self._failure_counts: Counter[int] = Counter()
        self._max_steps: Counter[int] = Counter()

    def record_progress(self, trial_number: int, step: int) -> None:
        """Reset the trial's failure count if `step` is its highest so far."""
        if step > self._max_steps[trial_number]:
            self._max_steps[trial_number], self._failure_counts[trial_number] = step, 0

    def record_failure(self, trial_number: int) -> bool:
        """Count a failure. Returns True if the trial may be retried."""
        self._failure_counts[trial_number] += 1
        return self._failure_counts[trial_number] < MAX_FAILURES_WITHOUT_PROGRESS


def requeue_failed_trials(trials: list[Trial]) -> None:
    """If no trial has an evaluation, retry the failed ones on resume: the cause may be fixed."""
    if not any(trial.curve for trial in trials):
        for trial in trials:
            if trial.state == "failed":
                trial.state, trial.error = "running", None
