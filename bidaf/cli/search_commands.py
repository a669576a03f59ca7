"""The commands of `bidaf-search`. Each imports its work in its body, so that it starts fast."""

import re
from typing import TYPE_CHECKING

from bidaf.cli.console import get_output_width, print_next_command, print_result
from bidaf.cli.program import run_cli
from bidaf.formatting import build_table, format_bytes, format_duration, format_params
from bidaf.log import get_logger

if TYPE_CHECKING:
    from bidaf.runs.reader import Run

logger = get_logger(__name__)


def run(
    file: str,
    *overrides: str,
    out: str | None = None,
    demo: bool = False,
    address: str | None = None,
) -> None:
    """Run a search. The same command resumes it. A larger budget or a changed space extends it.

    Args:
        file: A search file, or the name of a built-in one, such as embeddings.
        overrides: KEY=VALUE for any key of the file, such as budget.trials=20.
        out: The run directory, a path or a URI. The default is runs/NAME.
        demo: Use a small synthetic corpus and a small budget. Needs no network.
        address: A Ray cluster to join, as HOST:PORT or auto. The default is RAY_ADDRESS.
    """
    from bidaf.search.config.loader import load_search

    load_search(file, overrides, demo=demo)  # An invalid file is rejected before the slow imports.
    from bidaf.search.api import run_search

    status(run_search(file, overrides, out=out, demo=demo, address=address).directory.location)


def check(file: str, *overrides: str, demo: bool = False) -> None:
    """Validate a search file, show sample configs, and estimate time and disk.

    Args:
        file: A search file, or the name of a built-in one.
        overrides: KEY=VALUE for any key of the file.
        demo: Check the file as run --demo would change it.
    """
    from bidaf.search.cost_estimate import check as estimate_cost

    cost = estimate_cost(file, overrides, demo=demo)
    rungs = ", ".join(f"{rung:.3g}" for rung in cost.rungs) or "none"
    print_result(f"Valid: {cost.trials} trial(s) of up to {cost.epochs:g} epochs. Rungs: {rungs}.")
    for params in filter(None, cost.samples):
        print_result(f"  {format_params(params)}")
    print_result(
        f"Estimated: {cost.total_epochs:.1f} epochs of {cost.questions:,} questions in all, "
        f"about {format_duration(cost.seconds)} for one worker on {cost.device}. "
        f"Peak disk: about {format_bytes(cost.disk_bytes)}."
    )
    print_next_command("bidaf.search", "run", file, *overrides, *(["--demo"] if demo else []))


def prepare(file: str, *overrides: str, demo: bool = False) -> None:
    """Download and cache the data of a search, and describe it.

    Args:
        file: A search file, or the name of a built-in one.
        overrides: KEY=VALUE for any key of the file.
        demo: Prepare the synthetic corpus.
    """
    from bidaf.search.data_summary import prepare as prepare_data

    summary = prepare_data(file, overrides, demo=demo)
    if summary["synthetic"]:
        print_result("The data is synthetic.")
    splits = summary["splits"]
    print_result(
        build_table(
            ["split", *splits["train"]], [[name, *row.values()] for name, row in splits.items()]
        )
    )
    for name, (word_fraction, token_fraction) in summary["coverage"].items():
        print_result(
            f"{name} covers {word_fraction:.1%} of the training words and "
            f"{token_fraction:.1%} of the tokens."
        )
    print_result(
        f"Answers have up to {summary['max_answer']} tokens. The best dev F1 within reach is "
        f"{summary['best_reachable_dev_f1']:.1f}."
    )
    for line in summary["faults"]:
        print_result(line)
    logger.info(f"Cached in {summary['cache']}")
    print_next_command("bidaf.search", "run", file, *overrides, *(["--demo"] if demo else []))


def _print_resume_command(run: "Run") -> None:
    logger.info(f"To resume, run this with --out {run.directory}: {run.manifest.command}")


def status(run: str) -> None:
    """Show how far a run has come, and its best trials.

    Args:
        run: The run directory, a path or a URI.
    """
    from bidaf.runs.reader import Run
    from bidaf.search.state import SearchState
    from bidaf.search.status import build_trial_tables, format_status_line, list_status_details

    recorded = Run(run)
    state = SearchState.from_run(recorded)
    print_result(format_status_line(recorded, state))
    for table in build_trial_tables(recorded, state, get_output_width()):
        print_result(table)
    print_result(recorded.describe_baseline())
    for line in list_status_details(recorded, state):
        print_result(line)
    if test_count := recorded.count_test_evaluations():
        print_result(f"The test split has been scored {test_count} time(s).")
    if not recorded.is_active and (state.waiting or state.queue):
        _print_resume_command(recorded)
    print_next_command("analysis", "report", run)


def add(run: str, *overrides: str, trial: int | None = None) -> None:
    """Queue a config of your own, to run next. The search may be running or stopped.

    Args:
        run: The run directory, a path or a URI.
        overrides: KEY=VALUE for any model or training key, such as model.dropout=0.3.
        trial: The trial that all other settings come from. The default is the search's base.
    """
    from bidaf.runs.reader import Run
    from bidaf.search.steering import add_trial

    print_result(f"Queued: {format_params(add_trial(run, overrides, trial=trial)) or 'the base'}")
    if (recorded := Run(run)).is_active:
        logger.info("It starts on the next free worker.")
    else:
        _print_resume_command(recorded)


def stop(run: str, *, trial: int) -> None:
    """End one trial for good. It keeps its curve and its best checkpoint.

    Args:
        run: The run directory, a path or a URI. Its search may be running or stopped.
        trial: The trial's number.
    """
    from bidaf.search.steering import stop_trial

    state = stop_trial(run, trial)
    ending = "is stopped." if state == "stopped" else f"had already ended: {state}."
    print_result(f"Trial {trial} {ending}")


def logs(run: str, *, trial: int) -> None:
    """Print what a trial wrote to stdout and stderr, and its traceback if it failed.

    Args:
        run: The run directory, a path or a URI.
        trial: The trial's number.
    """
    from bidaf.search.trial_logs import read_logs

    if text := read_logs(run, trial):
        print_result(re.sub(r"\r\n?", "\n", text).rstrip())  # Progress bars redraw with \r.
    else:
        logger.info(f"Trial {trial} has no output and no error.")


def config(run: str, *, trial: int | None = None) -> None:
    """Print a file that `bidaf train` runs to the same result as a trial.

    Args:
        run: The run directory, a path or a URI.
        trial: The trial's number. The default is the best trial.
    """
    from bidaf.search.trial_export import export_config

    print_result(export_config(run, trial).rstrip())


def retrain(
    run: str,
    *overrides: str,
    top: int = 3,
    seeds: int = 3,
    out: str | None = None,
    address: str | None = None,
) -> None:
    """Train the best configs over fresh seeds, and test whether the winner really is better.

    Args:
        run: The run directory of the search, a path or a URI.
        overrides: KEY=VALUE for every config, such as budget.epochs=10.
        top: The number of configs.
        seeds: The number of seeds for each config, at least 2.
        out: The new run directory. The default is runs/NAME-retrain. The same command resumes it.
        address: A Ray cluster to join, as HOST:PORT or auto. The default is RAY_ADDRESS.
    """
    from bidaf.search.retraining import retrain as retrain_top

    result = retrain_top(run, overrides, top=top, seeds=seeds, out=out, address=address)
    rows = result.format_rows()
    print_result(build_table(list(rows[0]), [row.values() for row in rows]))
    for note in [*result.notes, result.run.describe_baseline()]:
        print_result(note)
    print_next_command("analysis", "ensemble", result.run.directory, "--out", "models/ensemble")


def prune(run: str, *, keep: int = 8) -> None:
    """Free disk space by deleting the weights of all but the best trials. Curves and scores stay.

    Args:
        run: The run directory.
        keep: How many of the best trials keep their weights.
    """
    from bidaf.runs.writer import prune as prune_run

    print_result(
        f"Freed {format_bytes(prune_run(run, keep))}. The best {keep} trial(s) keep their weights."
    )
    print_next_command("analysis", "ensemble", run, "--out", "models/ensemble")


COMMANDS = {
    command.__name__: command
    for command in (run, check, prepare, status, add, stop, logs, config, retrain, prune)
}


def main() -> None:
    """Run the console script `bidaf-search`."""
    run_cli("bidaf-search", COMMANDS)
