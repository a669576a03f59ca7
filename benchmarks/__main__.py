"""The command line of `python -m benchmarks`."""

import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from analysis.tables import write_table
from bidaf.cli.program import run_cli
from bidaf.formatting import format_params
from bidaf.log import get_logger

logger = get_logger(__name__)

Row = dict[str, Any]


def _print_results(measure: Callable[[Path], Iterable[Row]], json: bool) -> None:
    """Call `measure` with a temporary directory, log each row, and print the table."""
    rows = []
    with tempfile.TemporaryDirectory() as temp_directory:
        for row in measure(Path(temp_directory)):
            logger.info(format_params(row))
            rows.append(row)
    write_table(rows, "json" if json else "text")


def run_training_benchmark(
    data: str | None = None,
    *,
    dev: str | None = None,
    threads: int = 2,
    seconds: float = 15,
    full: bool = False,
    json: bool = False,
) -> None:
    """Compare training throughput with the reference model's. This is the default command.

    Args:
        data: A SQuAD file. The default is dummy data with SQuAD's sequence lengths.
        dev: The file to evaluate on. The default is the first 1,000 questions of the data.
        threads: CPU threads for each implementation.
        seconds: Duration of each measurement.
        full: Also measure concurrent processes, dev evaluation and every preset.
        json: Print JSON.
    """
    from benchmarks.training import benchmark_training

    _print_results(lambda _: benchmark_training(data, dev, threads, seconds, full=full), json)


def run_data_benchmark(
    data: str | None = None, *, dev: str | None = None, tenfold: bool = False, json: bool = False
) -> None:
    """Time preprocessing, and loading a vector file of GloVe's size. Requires 7 GB of disk.

    Args:
        data: A SQuAD file. The default is dummy data of SQuAD's size.
        dev: The dev file. The default is 6,078 dummy questions.
        tenfold: Also prepare ten times as many questions.
        json: Print JSON.
    """
    from benchmarks.commands import benchmark_preprocessing

    _print_results(
        lambda temp_directory: benchmark_preprocessing(temp_directory, data, dev, tenfold=tenfold),
        json,
    )


def run_format_benchmark(
    data: str | None = None, *, tenfold: bool = False, json: bool = False
) -> None:
    """Measure the CPU time and peak memory of reading each input format. Requires gensim.

    Args:
        data: A SQuAD file. The default is dummy data of SQuAD's size.
        tenfold: Also read files that are ten times as large.
        json: Print JSON.
    """
    from benchmarks.formats import benchmark_formats

    _print_results(lambda directory: benchmark_formats(directory, data, tenfold=tenfold), json)


def run_analysis_benchmark(dev: str | None = None, *, json: bool = False) -> None:
    """Time the analysis commands on 1,000 fake trials, of which 100 have predictions.

    Args:
        dev: A SQuAD file. The default is 6,078 dummy questions.
        json: Print JSON.
    """
    from benchmarks.commands import benchmark_analysis

    _print_results(lambda temp_directory: benchmark_analysis(temp_directory, dev), json)


def run_steering_benchmark(dev: str | None = None, *, json: bool = False) -> None:
    """Time status, add, stop, logs, config and retrain on 10 and on 1,000 fake trials.

    Args:
        dev: A SQuAD file. The default is 6,078 dummy questions.
        json: Print JSON.
    """
    from benchmarks.commands import benchmark_steering

    _print_results(lambda temp_directory: benchmark_steering(temp_directory, dev), json)


def run_model_benchmark(model: str, dev: str, *, json: bool = False) -> None:
    """Time the commands predict, evaluate and ask.

    Args:
        model: An exported model or a run.
        dev: A SQuAD file.
        json: Print JSON.
    """
    from benchmarks.commands import benchmark_inference

    _print_results(lambda temp_directory: benchmark_inference(temp_directory, model, dev), json)


def run_overhead_benchmark(*, trials: int = 1000, json: bool = False) -> None:
    """Measure the scheduling overhead per trial, at the start and at the end of a search.

    Args:
        trials: Number of fake trials.
        json: Print JSON.
    """
    from benchmarks.commands import benchmark_trial_overhead

    _print_results(lambda temp_directory: benchmark_trial_overhead(temp_directory, trials), json)


def run_fault_injection(
    *, kills: int = 20, trials: int = 60, seed: int = 0, json: bool = False
) -> None:
    """Kill a demo search at random times, and check for data loss after each kill.

    Args:
        kills: Number of kills.
        trials: Number of trials in the search.
        seed: Seed of the kill times.
        json: Print JSON.
    """
    from benchmarks.faults import kill_and_resume

    _print_results(
        lambda temp_directory: [kill_and_resume(temp_directory, kills, trials, seed)], json
    )


def run_curve_recording(*overrides: str, out: str, json: bool = False) -> None:
    """Record the learning curves of the configs of curves.yaml, on one core. Rerun to resume.

    Args:
        overrides: KEY=VALUE, as for a search.
        out: The CSV file to append the curves to.
        json: Print JSON.
    """
    from benchmarks.curves import record_curves

    _print_results(lambda _: record_curves(Path(out), overrides), json)


def run_search_benchmark(
    *,
    table: str | None = None,
    lcbench: str | None = None,
    tasks: str = "even",
    seeds: int = 4,
    workers: int = 4,
    peers: str | None = None,
    warm_start: bool = False,
    json: bool = False,
) -> None:
    """Compare this project's search with other tools, by replaying learning curves.

    Args:
        table: A CSV file with setting columns, then `epochs`, cumulative `seconds` and `loss`.
            The default is benchmarks/curves.csv.
        lcbench: The ONNX surrogate of LCBench, in place of a table.
        tasks: The `even` or the `odd` tasks of LCBench.
        seeds: Number of searches of each method, for each task.
        workers: Number of simulated workers.
        peers: Comma-separated names. The default is OptunaSearch,random,ASHACQR.
        warm_start: Compare searches with and without `warm_start` instead, on LCBench.
        json: Print JSON.
    """
    from benchmarks.replay.command import compare_searches, print_comparison

    peer_names = peers.split(",") if peers else None
    comparison = compare_searches(table, lcbench, tasks, seeds, workers, peer_names, warm_start)
    print_comparison(comparison, as_json=json)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "training": run_training_benchmark,
        "data": run_data_benchmark,
        "formats": run_format_benchmark,
        "analysis": run_analysis_benchmark,
        "steering": run_steering_benchmark,
        "model": run_model_benchmark,
        "overhead": run_overhead_benchmark,
        "faults": run_fault_injection,
        "curves": run_curve_recording,
        "search": run_search_benchmark,
    }
    if not set(sys.argv[1:2]) & {*commands, "--help", "-h"}:
        sys.argv.insert(1, "training")
    run_cli("benchmarks", commands)
