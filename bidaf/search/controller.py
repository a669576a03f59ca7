"""The trial state machine.

    new ------> running ------> completed, stopped, diverged or failed
                 ^   |
                 |   v
                waiting ------> stopped

A waiting trial is paused, was interrupted, or lost its worker. On record its state is `running`.
"""

import bisect
import itertools
import time

from bidaf.errors import NoEvaluatedTrialError, StorageError, UserError
from bidaf.log import get_logger
from bidaf.runs.provenance import compute_source_hash
from bidaf.runs.requests import AddRequest
from bidaf.runs.schema import SearchProgress, Trial, TrialResult
from bidaf.runs.writer import RunWriter
from bidaf.search.callbacks import Callback
from bidaf.search.required_assets import get_asset_keys
from bidaf.search.retries import MAX_FAILURES_WITHOUT_PROGRESS, RetryPolicy
from bidaf.search.samplers import Sampler
from bidaf.search.schedulers import Decision
from bidaf.search.trial_logs import format_logs_hint
from bidaf.settings import unflatten_dict
from bidaf.train.settings import TrialSettings
from bidaf.train.task import TrialTask

logger = get_logger(__name__)

_MAX_INITIAL_FAILURES = 3
_PROGRESS_INTERVAL_SECONDS, _REQUEST_INTERVAL_SECONDS = 10.0, 2.0


class SearchController:
    """Applies the sampler's proposals and the scheduler's decisions, and records each transition.

    An executor calls `get_next_task` for each free worker, `on_trial_result` with each result, and
    `poll` regularly, until `is_finished`.
    """

    def __init__(self, writer: RunWriter, sampler: Sampler, callback: Callback) -> None:
        self.run, self.state = writer.run, sampler.state
        self.running: dict[int, Trial] = {}
        self.is_interrupted = False
        self._writer, self._callback = writer, callback
        self._sampler, self._scheduler = sampler, sampler.scheduler
        self._retries = RetryPolicy()
        self._error: Exception | None = None
        self._worker_seconds = sum(trial.seconds for trial in self.state.trials)
        self._next_progress_time = self._next_request_time = 0.0
        self._stop_numbers: set[int] = set()

    @property
    def has_unfinished_work(self) -> bool:
        """Whether any trial is running or waiting, or has yet to start."""
        return bool(self.running or self.state.waiting or self.state.unstarted_count)

    @property
    def is_finished(self) -> bool:
        """Whether the executor should return."""
        is_halted = self.is_interrupted or self._error or self.state.remaining_seconds <= 0
        return bool(is_halted) or not self.has_unfinished_work

    def interrupt(self) -> None:
        """End the search, and let running trials save their state. Safe in a signal handler."""
        self.is_interrupted = True

    def abort(self, error: Exception) -> None:
        """End the search. `close` raises the first such error."""
        self._error = self._error or error

    def _save_trial(self, trial: Trial) -> None:
        self._writer.save_trial(trial)
        self._sampler.tell(trial)
        if trial.state != "running":
            for by_number in self.running, self.state.waiting, self.state.epochs, self.state.usage:
                by_number.pop(trial.number, None)

    def _stop_waiting_trial(self, trial: Trial) -> None:
        trial.state = "stopped"
        self._save_trial(trial)
        self._callback.on_trial_end(trial)

    def _find_free_number(self) -> int:
        # A number is free again if its trial's record was lost.
        used_numbers = {trial.number for trial in self.state.trials}
        return next(itertools.filterfalse(used_numbers.__contains__, itertools.count()))

    def _insert_trial(self, trial: Trial) -> Trial:
        self._writer.clear_trial(trial)
        bisect.insort(self.state.trials, trial, key=lambda other: other.number)
        return trial

    def _create_added_trial(self, request: AddRequest) -> Trial:
        self.state.added_count += 1
        fields = request.model_dump(include={"params", "settings", "assets"})
        fields["params"] |= self.state.config.select_space_values(request.settings)
        return self._insert_trial(Trial(number=self._find_free_number(), is_added=True, **fields))

    def _create_sampled_trial(self) -> Trial | None:
        if not self.state.unsampled_count:
            return None
        number = self._find_free_number()
        if (config := self._sampler.ask(number)) is None:
            self.state.is_space_exhausted = True
            within = " within `limits`" if self.state.config.limits.is_set else ""
            logger.info(f"The space{within} is exhausted after {len(self.state.trials)} trials.")
            return None
        trial = Trial(
            number=number,
            params=config.params,
            settings=config.settings.flatten_active(),
            assets=get_asset_keys(config.settings, self.run.manifest.assets),
        )
        return self._insert_trial(trial)

    def _record_size(self, trial: Trial) -> None:
        if self.state.sizer and trial.parameter_count is None:
            settings = TrialSettings.model_validate(unflatten_dict(trial.settings))
            if size := self.state.sizer.compute_size(settings, trial.assets):
                trial.parameter_count, trial.inference_mflops = size

    def _choose_waiting_trial(self) -> Trial | None:
        while trial := self._scheduler.choose_trial_to_resume():
            if self._scheduler.on_trial_result(trial, None) != Decision.STOP:
                return trial
            self._stop_waiting_trial(trial)
        if self.running or self.state.unstarted_count:
            return None
        return next(iter(self.state.waiting.values()), None)  # No result can end its pause.

    def _choose_trial(self) -> Trial | None:
        if self.state.queue:
            return self._create_added_trial(self.state.queue.pop(0))
        trial = self._choose_waiting_trial() or self._create_sampled_trial()
        return trial or self._choose_waiting_trial()  # An exhausted space can end pauses.

    def get_next_task(self) -> TrialTask | None:
        """Return the task for a free worker, or None if no trial can run now."""
        if not (trial := self._choose_trial()):
            return None
        self._record_size(trial)
        if compute_source_hash() not in trial.code:
            trial.code.append(compute_source_hash())
        self.running[trial.number] = self.state.waiting.pop(trial.number, trial)
        self._save_trial(trial)
        self._callback.on_trial_start(trial)
        config = self.state.config
        return TrialTask(
            run=self.run.directory.absolute,
            trial=trial,
            epochs=config.budget.epochs,
            rungs=self.state.rungs,
            objective=config.objective,
            cpu_only=config.resources.device == "cpu",
            checkpoint_seconds=60 * config.resources.checkpoint_minutes,
        )

    def on_worker_start(self, trial_number: int, host: str) -> None:
        """Record where a trial runs."""
        self.running[trial_number].host = host

    def _apply_result(self, trial: Trial, result: TrialResult) -> None:
        trial.state, trial.error = result.state, result.error
        trial.host, trial.device = result.host or trial.host, result.device or trial.device
        trial.seconds += result.seconds
        trial.training_seconds += result.training_seconds
        self._worker_seconds += result.seconds
        self.state.epochs[trial.number] = result.epochs
        if result.examples:
            trial.examples = result.examples
            trial.memory_bytes = max(trial.memory_bytes or 0, result.memory_bytes)
            self.state.usage[trial.number] = trial.usage
        if result.steps:
            self._callback.on_trial_steps(trial, result.steps)
        self._retries.record_progress(trial.number, result.step)
        if evaluation := result.evaluation:
            evaluation.seconds, evaluation.search_seconds = trial.seconds, self._worker_seconds
            trial.curve.append(evaluation)
        if result.note:
            logger.warning(f"trial {trial.number}: {result.note}")

    def on_trial_result(self, trial_number: int, result: TrialResult) -> Decision:
        """Record a result. On any decision but CONTINUE, the trial's worker is free."""
        trial, evaluation = self.running[trial_number], result.evaluation
        if result.storage_failed:
            if not self._retry(trial, str(result.error)):
                raise StorageError(result.error)
            return Decision.PAUSE
        self._apply_result(trial, result)
        decision = self._scheduler.on_trial_result(trial, evaluation)
        should_stop = decision == Decision.STOP or trial_number in self._stop_numbers
        if trial.state == "running" and should_stop:
            trial.state = "stopped"
        if trial.state == "running" and not evaluation:
            return Decision.CONTINUE
        self._save_trial(trial)
        if trial.state == "running" and decision == Decision.PAUSE:
            self.state.waiting[trial_number] = self.running.pop(trial_number)
        if evaluation:
            self._callback.on_trial_result(trial, evaluation)
        if trial.state == "running":
            return decision
        self._callback.on_trial_end(trial)
        self._check_initial_failures()
        return Decision.STOP

    def _retry(self, trial: Trial, cause: str) -> bool:
        """Make a running trial wait for another worker. Returns False if it has no retry left."""
        if not (self._retries.record_failure(trial.number) or self.is_interrupted):
            return False
        logger.warning(f"trial {trial.number}: {cause} It resumes from its checkpoint.")
        self.state.waiting[trial.number] = self.running.pop(trial.number)
        return True

    def on_worker_failure(self, trial_number: int, cause: str) -> None:
        """Retry or fail a trial whose process or node died. `cause` is one line."""
        trial = self.running[trial_number]
        death = f"Its worker on {trial.host} died" if trial.host else "Its worker died"
        if not self._retry(trial, f"{death}. {cause}"):
            error = f"{death} {MAX_FAILURES_WITHOUT_PROGRESS} times with no progress. {cause}"
            self.on_trial_result(trial_number, TrialResult(state="failed", error=error))

    def _check_initial_failures(self) -> None:
        trials = self.state.trials
        failure_count = sum(trial.state == "failed" for trial in trials[:_MAX_INITIAL_FAILURES])
        if failure_count == _MAX_INITIAL_FAILURES and not any(trial.curve for trial in trials):
            raise NoEvaluatedTrialError(
                f"The first {failure_count} trials failed. Trial 0:\n{trials[0].error}\n"
                + format_logs_hint(self.run, trials[0])
            )

    def _save_progress(self) -> None:
        state, self._next_progress_time = self.state, time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        self._writer.save_progress(
            SearchProgress(
                seconds=state.elapsed_seconds,
                epochs=state.epochs,
                waiting=list(state.waiting),
                usage=state.usage,
            )
        )

    def apply_requests(self) -> None:
        """Read the requests of `add` and `stop`. A running trial stops at its next result."""
        self._next_request_time = time.monotonic() + _REQUEST_INTERVAL_SECONDS
        self.state.queue = self.run.requests.list_pending_adds(self.state.trials)
        self._stop_numbers = self.run.requests.list_stop_numbers()
        for number in sorted(self._stop_numbers - self.running.keys()):
            if trial := self.state.waiting.get(number):
                self._stop_waiting_trial(trial)
            self._writer.delete_stop_request(number)
            self._stop_numbers.remove(number)

    def poll(self) -> None:
        """Apply requests and save the progress if those are due, and let callbacks refresh."""
        if time.monotonic() >= self._next_request_time:
            self.apply_requests()
        has_changed = self.run.progress.waiting != list(self.state.waiting)
        if has_changed or time.monotonic() >= self._next_progress_time:
            self._save_progress()
        self._callback.on_poll()

    def close(self) -> None:
        """Save the final state, once no worker is left. Raises any error passed to `abort`."""
        if isinstance(self._error, StorageError):
            raise StorageError(
                f"{self._error} Nothing recorded is lost. Fix that, and run the same command again."
            )
        if self._error is None or isinstance(self._error, UserError):
            self.state.waiting |= self.running
            for number in list(self.running):
                self._writer.save_trial(self.running.pop(number))
            self.apply_requests()
            self._save_progress()
            self._writer.delete_unreferenced_files()
            self._callback.on_search_end()
        if self._error:
            raise self._error
