"""Running searches and single trials from Python. The commands are thin wrappers of these."""

import contextlib
import shlex
from collections.abc import Mapping

from bidaf.errors import NoEvaluatedTrialError, SearchInterrupted, UserError
from bidaf.log import get_logger
from bidaf.runs.reader import Run
from bidaf.runs.search_config import SearchConfig
from bidaf.search.callbacks import CallbackList
from bidaf.search.config.loader import load_search
from bidaf.search.config.overrides import Overrides, format_overrides
from bidaf.search.controller import SearchController
from bidaf.search.executors.base import Executor
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.executors.ray.executor import RayTuneExecutor
from bidaf.search.retries import requeue_failed_trials
from bidaf.search.run_setup import open_run
from bidaf.search.samplers.factory import create_sampler
from bidaf.search.schedulers import create_scheduler
from bidaf.search.signals import handle_stop_signals
from bidaf.search.sizing import ModelSizer
from bidaf.search.state import SearchState
from bidaf.search.trial_logs import format_logs_hint
from bidaf.storage.directory import Directory
from bidaf.storage.locations import PathOrUri

logger = get_logger(__name__)


def execute_search(
    search: SearchConfig, out: PathOrUri, command: list[str], executor: Executor
) -> Run:
    """Open the run, let `executor` run its trials, and close it. `command` resumes it."""
    with open_run(search, Directory(out), shlex.join(command)) as writer:
        if trials := writer.run.trials:
            logger.info(f"Resuming {out}, which has {len(trials)} trial(s).")
        requeue_failed_trials(trials)
        state = SearchState.from_run(writer.run)
        state.sizer = ModelSizer(writer.run)
        sampler = create_sampler(create_scheduler(state))
        with contextlib.closing(CallbackList(writer.run, state)) as callbacks:
            controller = SearchController(writer, sampler, callbacks)
            controller.apply_requests()
            if not controller.is_finished:
                with handle_stop_signals(controller):
                    executor.run(controller)
            controller.close()
    if controller.is_interrupted:
        raise SearchInterrupted(f"Stopped. To resume: {shlex.join([*command, '--out', str(out)])}")
    if state.remaining_seconds <= 0 and controller.has_unfinished_work:
        logger.warning("budget.hours is used up. To continue, run again with a larger one.")
    elif state.queue:
        logger.warning(f"{len(state.queue)} added config(s) have not run. Run this command again.")
    elif count := len(sampler.start_configs):
        keys = "start_from or warm_start" if search.warm_start else "start_from"
        logger.warning(f"{count} point(s) of {keys} have not run. Raise budget.trials.")
    elif any(r.trial_count == len(state.trials) for r in writer.run.manifest.revisions):
        logger.warning("No trial has started in the revised space. Raise budget.trials.")
    run = Run(out)
    _check_has_score(run)
    return run


def _check_has_score(run: Run) -> None:
    if run.rank_trials():
        return
    cause = ""
    if trial := next((trial for trial in run.trials if trial.error), None):
        cause = f" Trial {trial.number}: {trial.error}\n{format_logs_hint(run, trial)}"
    elif not run.trials and run.manifest.search.limits.is_set:
        cause = " No config was found within `limits`: raise them, or search smaller models."
    raise NoEvaluatedTrialError(f"No trial of {run.directory} has a score.{cause}")


def _load_with_arguments(
    file: PathOrUri, overrides: Overrides, demo: bool
) -> tuple[SearchConfig, list[str]]:
    """Return the search, and the command-line arguments that load it."""
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    search = load_search(file, overrides, demo=demo)
    return search, [str(file), *format_overrides(overrides), *(["--demo"] if demo else [])]


def run_search(
    file: PathOrUri,
    overrides: Overrides = (),
    *,
    out: PathOrUri | None = None,
    demo: bool = False,
    address: str | None = None,
) -> Run:
    """Run, resume or extend a search on Ray.

    Args:
        file: A search file, or the name of a built-in one.
        overrides: `KEY=VALUE` strings, or a mapping from key to value.
        out: The run directory, a path or a URI. The default is `runs/NAME`.
        demo: Use the synthetic corpus, a small model and a small budget.
        address: The Ray cluster to join. The default is `RAY_ADDRESS`, or else a private Ray.

    Returns:
        The run, with at least one evaluated trial.
    """
    search, arguments = _load_with_arguments(file, overrides, demo)
    command = ["python", "-m", "bidaf.search", "run", *arguments]
    command += ["--address", address] if address else []
    executor = RayTuneExecutor(address=address)
    return execute_search(search, out or f"runs/{search.name}", command, executor)


def train(
    preset: PathOrUri,
    overrides: Overrides = (),
    *,
    out: PathOrUri | None = None,
    demo: bool = False,
) -> Run:
    """Train or resume one model in this process, without Ray.

    Args:
        preset: The name of a preset, or a search file that varies nothing.
        overrides: `KEY=VALUE` strings, or a mapping from key to value.
        out: The run directory, a path or a URI. The default is `runs/NAME`.
        demo: Use the synthetic corpus, a small model and a small budget.

    Returns:
        The run, with its one trial.
    """
    search, arguments = _load_with_arguments(preset, overrides, demo)
    if search.space or len(search.points) > 1:
        raise UserError(
            f"{preset} varies settings. Run it with: python -m bidaf.search run {preset}"
        )
    if search.resources.device == "gpu":
        from bidaf.runtime.device import resolve_device

        resolve_device("gpu")
    command = ["python", "-m", "bidaf", "train", *arguments]
    return execute_search(search, out or f"runs/{search.name}", command, LocalExecutor())
