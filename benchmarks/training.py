"""Throughput of full training steps and of dev evaluation, compared with the reference model."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from threading import Barrier
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.fixtures import load_preset_settings, prepare_benchmark_assets
from benchmarks.reference_trainer import ReferenceTrainer
from bidaf.runtime.allocator import configure_allocator
from bidaf.runtime.device import describe_device, get_default_device, synchronize_and_get_time
from bidaf.runtime.precision import select_matmul_dtype, select_precision
from bidaf.search.config.presets import PRESET_PATHS
from bidaf.train.trainer import Trainer

Row = dict[str, Any]
_WARMUP_STEPS = {  # Excluded from the timing, because a real trial has thousands of steps.
    "cpu": {"ours": 40, "bucketed": 3, "plain": 1},
    "cuda": {"ours": 400, "bucketed": 8, "plain": 8},
}
_ROUND_COUNT = 3
_PROCESSES_PER_GPU = 2, 4, 8
_BASELINE_FLOP_PER_TOKEN = 8.8e6  # Forward and backward, per context token.


@dataclass(frozen=True)
class BenchmarkCase:
    """One measurement. Each runs in a new process, so it inherits no process-wide tuning."""

    train_file: str | None
    dev_file: str | None
    thread_count: int
    seconds: float
    # `ours` is `Trainer`. `plain` and `bucketed` are `ReferenceTrainer` without and with bucketing.
    implementation: str = "ours"
    preset: str = "baseline"

    def build_trainer(self) -> Any:
        """Configure the process, and return the trainer of `implementation`."""
        assets = prepare_benchmark_assets(self.train_file, self.dev_file)
        torch.set_num_threads(self.thread_count)
        settings = load_preset_settings(self.preset)
        if self.implementation != "ours":
            return ReferenceTrainer(
                settings, assets, get_default_device(), bucketed=self.implementation == "bucketed"
            )
        configure_allocator()
        return Trainer(settings, 1, assets)


Measurement = Callable[[BenchmarkCase, Barrier], Row]


def _measure_training(case: BenchmarkCase, barrier: Barrier) -> Row:
    """Return the throughput in examples per second, and the memory use."""
    trainer = case.build_trainer()
    for _ in range(_WARMUP_STEPS[trainer.device.type][case.implementation]):
        trainer.train_step()
    barrier.wait()
    start_step, start_example_count = trainer.step, trainer.example_count
    start_time = synchronize_and_get_time(trainer.device)
    while time.perf_counter() < start_time + case.seconds:
        trainer.train_step()
    seconds = synchronize_and_get_time(trainer.device) - start_time
    example_count = trainer.example_count - start_example_count
    mean_length = trainer.batch_sampler.windows.length.mean()
    if case.implementation != "plain":
        # A few bucketed batches may have atypical lengths, so count examples of the mean length.
        batches = map(trainer.batch_sampler.get_batch, range(start_step, trainer.step))
        example_count = sum(batch.length.sum() for batch in batches) / mean_length
    memory = psutil.Process().memory_info()
    private_bytes = memory.rss - getattr(memory, "shared", 0)
    result = {
        "throughput": example_count / seconds,
        "mean_length": mean_length,
        "private GB": private_bytes / 1e9,
    }
    if trainer.device.type == "cuda":
        if case.implementation == "ours":
            trainer.predict_dev_log_probs()  # Evaluation allocates memory outside the graphs' pool.
        barrier.wait()
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        result["GPU GB"] = (total_bytes - free_bytes) / barrier.parties / 1e9
        barrier.wait()
    return result


def _measure_evaluation(case: BenchmarkCase, barrier: Barrier) -> Row:
    """Return the throughput in dev evaluations per second."""
    trainer = case.build_trainer()
    for _ in range(2 if case.implementation == "ours" or trainer.device.type == "cuda" else 1):
        # The first round compiles or loads the kernels, which a trial does only once.
        start_time = synchronize_and_get_time(trainer.device)
        if case.implementation == "ours":
            spans = trainer.predict_dev_log_probs().decode_best_spans(trainer.model.max_answer)
            spans.compute_scores(trainer.dev).aggregate_metrics()
        else:
            trainer.score_dev()
    return {"throughput": 1 / (time.perf_counter() - start_time)}


def _measure_matmul(case: BenchmarkCase, barrier: Barrier) -> Row:
    """Return the throughput in FLOP/s of a large torch matmul, in the device's fastest dtype."""
    torch.set_num_threads(case.thread_count)
    device = get_default_device()
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=select_matmul_dtype(device))
    durations = []
    for _ in range(8):
        start_time = synchronize_and_get_time(device)
        matrix @ matrix
        durations.append(synchronize_and_get_time(device) - start_time)
    hardware = f"{describe_device(device)}, {select_precision(device)}"
    return {"throughput": 2 * size**3 / float(np.min(durations)), "hardware": hardware}


def _run_in_processes(measure: Measurement, case: BenchmarkCase, process_count: int) -> Row:
    """Run `measure` concurrently, and return the first result with the total throughput."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])  # torch.optim imports _dynamo.
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        barriers = [manager.Barrier(process_count)] * process_count
        results = list(pool.map(measure, [case] * process_count, barriers))
    return results[0] | {"throughput": float(sum(result["throughput"] for result in results))}


def _make_row(label: str, throughput: float, baseline_throughput: float, baseline: str) -> Row:
    return {
        "work": label,
        "ours": throughput,
        "against": baseline,
        "theirs": baseline_throughput,
        "ratio": throughput / baseline_throughput,
    }


def _get_memory_columns(result: Row) -> Row:
    return {key: value for key, value in result.items() if key.endswith("GB")}


def benchmark_training(
    train_file: str | None, dev_file: str | None, thread_count: int, seconds: float, *, full: bool
) -> Iterator[Row]:
    """Yield comparisons of throughput, in examples per second unless a row names another unit."""
    dev_size = len(prepare_benchmark_assets(train_file, dev_file)["dev"].get_column("ids"))

    def run_case(
        implementation: str = "ours",
        preset: str = "baseline",
        process_count: int = 1,
        measure: Measurement = _measure_training,
    ) -> Row:
        threads = max(1, thread_count // process_count)
        case = BenchmarkCase(train_file, dev_file, threads, seconds, implementation, preset)
        return _run_in_processes(measure, case, process_count)

    def compare_interleaved(preset: str, *baselines: str) -> tuple[Row, list[Row]]:
        """Interleave the implementations, because the speed of a shared machine drifts."""
        names = "ours", *baselines
        rounds = [{name: run_case(name, preset) for name in names} for _ in range(_ROUND_COUNT)]
        samples = {
            name: np.array([results[name]["throughput"] for results in rounds]) for name in names
        }
        median, rows = float(np.median(samples["ours"])), []
        for baseline in baselines:
            ratios = samples["ours"] / samples[baseline]
            row = _make_row(preset, median, float(np.median(samples[baseline])), baseline)
            rows.append(row | {"rounds": f"{ratios.min():.1f} to {ratios.max():.1f}"})
        return rounds[0]["ours"] | {"throughput": median}, rows

    result, rows = compare_interleaved("baseline", "plain", "bucketed")
    yield from rows
    flops = result["throughput"] * result["mean_length"] * _BASELINE_FLOP_PER_TOKEN
    matmul = run_case(measure=_measure_matmul)
    yield _make_row("baseline, GFLOP/s", flops / 1e9, matmul["throughput"] / 1e9, "matrix product")
    yield {"work": matmul["hardware"]}
    if not full:
        return
    for count in _PROCESSES_PER_GPU if get_default_device().type == "cuda" else [thread_count]:
        optimized, reference = (run_case(name, process_count=count) for name in ("ours", "plain"))
        label = f"baseline, {count} one-thread processes"
        row = _make_row(label, optimized["throughput"], reference["throughput"], "plain")
        yield row | _get_memory_columns(optimized)
    evaluation_throughput, reference_throughput = (
        dev_size * run_case(name, measure=_measure_evaluation)["throughput"]
        for name in ("ours", "plain")
    )
    yield _make_row("scoring dev", evaluation_throughput, reference_throughput, "plain")
    results = {"baseline": result}
    results["char-lstm"], rows = compare_interleaved("char-lstm", "plain")
    yield from rows
    results |= {
        preset: run_case("ours", preset) for preset in PRESET_PATHS if preset not in results
    }
    throughputs = {preset: results[preset]["throughput"] for preset in results}
    yield _make_row(
        "char-3gru", throughputs["char-3gru"], throughputs["char-lstm"], "our char-lstm"
    )
    for preset in sorted(throughputs, key=throughputs.__getitem__):
        row = _make_row(preset, throughputs[preset], throughputs["baseline"], "our baseline")
        yield row | _get_memory_columns(results[preset])
