"""Wall time and peak memory of CLI commands, including start-up, at SQuAD's size and at 10x."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fake_runs import add_noise, create_fake_run, generate_fake_log_probs
from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.data.dummy import generate_dummy_questions
from bidaf.data.readers import read_questions
from bidaf.data.split import TokenizedSplit
from bidaf.data.types import Question
from bidaf.inference.decoding import SpanLogProbs
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.executors.ray.executor import RayTuneExecutor
from bidaf.search.retraining import execute_retraining
from bidaf.storage.cache import CACHE_ENV_VAR

Row = dict[str, Any]
_DEV_QUESTION_COUNT, _TRAIN_QUESTION_COUNT, _GLOVE_LINE_COUNT = 6078, 130_319, 2_196_017
_NO_VECTORS_OVERRIDE = "model.words.vectors=[]"
# A child process inherits its parent's peak RSS, so a small wrapper process starts the command.
_PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
    "stdout=subprocess.DEVNULL); usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)"
)


def time_command(label: str, *args: object, cache_directory: Path | None = None) -> Row:
    """Run `python -m ARGS`, and return its wall time, CPU time and peak RSS."""
    command = [sys.executable, "-c", _PEAK_RSS_SCRIPT, sys.executable, "-m", *map(str, args)]
    env = os.environ | ({CACHE_ENV_VAR: str(cache_directory)} if cache_directory else {})
    start_time = time.perf_counter()
    process = subprocess.run(command, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"{label} failed with exit code {process.returncode}:\n{process.stderr}")
    peak_rss, cpu_seconds = map(float, process.stdout.split())
    peak_bytes = peak_rss * (1 if sys.platform == "darwin" else 1024)
    return {"work": label, "time (s)": seconds, "CPU (s)": cpu_seconds, "peak GB": peak_bytes / 1e9}


def write_squad_file(path: Path, questions: list[Question]) -> Path:
    """Write `questions` in SQuAD's nested JSON format, and return `path`."""
    articles: dict[str, dict[str, list[Row]]] = {}
    for question in questions:
        answers = [{"text": text, "answer_start": start} for text, start in question.answers or ()]
        qas = articles.setdefault(question.title, {}).setdefault(question.context, [])
        qas.append({"id": question.id, "question": question.text, "answers": answers})
    data = [
        {
            "title": title,
            "paragraphs": [{"context": context, "qas": qas} for context, qas in article.items()],
        }
        for title, article in articles.items()
    ]
    path.write_text(json.dumps({"data": data}))
    return path


def _write_dummy_dev_file(directory: Path) -> Path:
    questions = generate_dummy_questions(_DEV_QUESTION_COUNT, 1)
    return write_squad_file(directory / "dev.json", questions)


def _write_dummy_glove_file(path: Path, words: list[str]) -> Path:
    """Write a vector file of GloVe's size, with one of `words` on every eighth line."""
    rng = np.random.default_rng(0)
    vectors = [" ".join(f"{value:.5f}" for value in rng.normal(0, 0.4, 300)) for _ in range(100)]
    with path.open("w") as file:
        for index in range(_GLOVE_LINE_COUNT):
            word = words[index // 8] if index % 8 == 0 and index // 8 < len(words) else f"w{index}"
            file.write(f"{word} {vectors[index % 100]}\n")
    return path


def benchmark_preprocessing(
    temp_directory: Path, train_file: str | None, dev_file: str | None, *, tenfold: bool
) -> Iterator[Row]:
    """Time `prepare` with a cold and a warm cache, and with a vector file of GloVe's size."""
    train_path = train_file or write_squad_file(
        temp_directory / "train.json", generate_dummy_questions(_TRAIN_QUESTION_COUNT)
    )
    dev_path = dev_file or _write_dummy_dev_file(temp_directory)

    def time_prepare(label: str, path: str | Path, vectors_override: str) -> Row:
        args = "prepare", "fast", f"data.dev={dev_path}", f"data.train={path}", vectors_override
        return time_command(label, "bidaf.search", *args, cache_directory=temp_directory / "cache")

    for cache_state in ("cold", "warm"):
        yield time_prepare(f"prepare, {cache_state}", train_path, _NO_VECTORS_OVERRIDE)
    questions = read_questions(train_path, labelled=True)
    tokens = (token for question in questions for token in question.context.split())
    words = list(dict.fromkeys(filter(str.isalpha, tokens)))
    glove_path = _write_dummy_glove_file(temp_directory / "glove.txt", words)
    label = "prepare, with 2.2 million lines of vectors"
    yield time_prepare(label, train_path, f"vectors.glove={glove_path}")
    glove_path.unlink()
    if tenfold:
        copies = [
            question._replace(id=f"{index}-{question.id}", context=f"{question.context} {index}")
            for index in range(10)
            for question in questions
        ]
        large_path = write_squad_file(temp_directory / "large.json", copies)
        for cache_state in ("cold", "warm"):
            label = f"prepare {len(copies):,} questions, {cache_state}"
            yield time_prepare(label, large_path, _NO_VECTORS_OVERRIDE)


def benchmark_analysis(temp_directory: Path, dev_file: str | None) -> Iterator[Row]:
    """Time the analysis commands on a fake run of 1,000 trials, of which 100 have predictions."""
    dev_path = dev_file or _write_dummy_dev_file(temp_directory)
    run, rng = temp_directory / "run", np.random.default_rng(0)

    def predict_log_probs(split: TokenizedSplit, rank: int) -> SpanLogProbs:
        shared_log_probs = generate_fake_log_probs(split, np.random.default_rng(rank % 10))
        return add_noise(shared_log_probs, rng, 0.7)

    create_fake_run(run, {"budget.trials": 1000, "data.dev": str(dev_path)}, 100, predict_log_probs)
    yield time_command("--help", "bidaf.search", "--help")
    yield time_command("status, 1,000 trials", "bidaf.search", "status", run)
    yield time_command("leaderboard, 1,000 trials", "analysis", "leaderboard", run)
    yield time_command("compare, 1,000 trials", "analysis", "compare", run, "--by", "encoder.cell")
    yield time_command(
        "curves, 1,000 trials", "analysis", "curves", run, "--out", temp_directory / "curves.png"
    )
    yield time_command(
        "ensemble, 100 candidates", "analysis", "ensemble", run, "--out", temp_directory / "model"
    )
    report_path = temp_directory / "report.html"
    row = time_command("report, 1,000 trials", "analysis", "report", run, "--out", report_path)
    yield row | {"file MB": report_path.stat().st_size / 1e6}


def benchmark_steering(temp_directory: Path, dev_file: str | None) -> Iterator[Row]:
    """Time the commands that read or steer a search, on fake runs of 10 and of 1,000 trials."""
    dev_path = dev_file or _write_dummy_dev_file(temp_directory)
    for trial_count in 10, 1000:
        path, retrained_path = (temp_directory / f"{name}-{trial_count}" for name in ("run", "top"))
        overrides = {"budget.trials": trial_count, "data.dev": str(dev_path), "sampler": "random"}
        unfinished = run_fake_search(path, overrides).trials[-1]
        unfinished.state = "running"
        (path / unfinished.record_path).write_text(unfinished.model_dump_json())
        execute_retraining(path, (), 3, 3, retrained_path, LocalExecutor(FakeTrialRunner))
        arguments_by_command: dict[str, list[object]] = {
            "add": ["model.dropout=0.25"],
            "status": [],
            "logs": ["--trial", 5],
            "config": [],
            "retrain": ["--out", retrained_path],  # It has nothing left to train.
            "stop": ["--trial", unfinished.number],
        }
        for name, arguments in arguments_by_command.items():
            label = f"{name}, {trial_count:,} trials"
            yield time_command(label, "bidaf.search", name, path, *arguments)


def benchmark_inference(temp_directory: Path, model: str, dev_file: str) -> Iterator[Row]:
    """Time `predict`, `evaluate` and `ask` with the exported model or run at `model`."""
    output_path = temp_directory / "predictions.json"
    question = read_questions(dev_file, labelled=True)[0]
    yield time_command("predict dev", "bidaf", "predict", model, dev_file, "--out", output_path)
    yield time_command("evaluate dev", "bidaf", "evaluate", dev_file, output_path)
    ask_args = "bidaf", "ask", model, "--question", question.text
    yield time_command("ask", *ask_args, "--context", question.context)
    long_context = " ".join((question.context.split() * 10_000)[:10_000])
    yield time_command("ask, 10,000 words", *ask_args, "--context", long_context)


def benchmark_trial_overhead(temp_directory: Path, trial_count: int) -> Iterator[Row]:
    """Measure the mean interval between the starts of fake trials on a local Ray instance."""
    run_directory = temp_directory / "run"
    run = run_fake_search(
        run_directory, {"budget.trials": trial_count}, RayTuneExecutor(FakeTrialRunner)
    )
    event_files = [min(run_directory.glob(f"{trial.directory}/events.*")) for trial in run.trials]
    start_times = np.sort([path.stat().st_mtime for path in event_files])
    count = trial_count // 10
    for name, times in (("first", start_times[: count + 1]), ("last", start_times[-count - 1 :])):
        yield {"work": f"a trial among the {name} {count}", "time (s)": np.diff(times).mean()}
