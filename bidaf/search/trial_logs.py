"""Reading a trial's output."""

import contextlib
import shlex

from bidaf.runs.reader import Run
from bidaf.runs.schema import Trial
from bidaf.storage.locations import PathOrUri


def read_logs(run: PathOrUri, trial: int) -> str:
    """Return what a trial wrote to stdout and stderr, then its error or traceback.

    Args:
        run: The run directory, a path or a URI. Its search may be running.
        trial: The trial's number.

    Returns:
        The text, which is empty if the trial wrote nothing and has not failed.
    """
    recorded = Run(run)
    record, output = recorded.read_trial(trial), ""
    with contextlib.suppress(FileNotFoundError):
        output = recorded.directory.read_bytes(record.output_path).decode(errors="replace")
    return "".join(f"{text.rstrip()}\n" for text in (output, record.error) if text)


def format_logs_hint(run: Run, trial: Trial) -> str:
    """Return a sentence with the command that prints the logs of `trial`."""
    arguments = shlex.join([str(run.directory), "--trial", str(trial.number)])
    return f"For its output and traceback: python -m bidaf.search logs {arguments}"
