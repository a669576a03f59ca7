"""CPU time and peak memory of reading each input format, at SQuAD's size and at 10x."""

import multiprocessing
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.format_writers import PREDICTION_WRITERS, QUESTION_WRITERS, VECTOR_WRITERS
from bidaf.data.formats.predictions import get_best_text, read_prediction_pairs
from bidaf.data.readers import read_questions
from bidaf.data.types import Question
from bidaf.data.vector_files import read_vectors

_QUESTION_COUNT, _WORD_COUNT, _VECTOR_DIM = 130_319, 30_000, 100


def _list_words(scale: int) -> list[str]:
    return [f"word{index}" for index in range(scale * _WORD_COUNT)]


def _load_questions(data: str | None, scale: int) -> list[Question]:
    """Return `scale` copies of the questions, with distinct ids and contexts."""
    from bidaf.data.dummy import generate_dummy_questions

    questions = (
        read_questions(data, labelled=True) if data else generate_dummy_questions(_QUESTION_COUNT)
    )
    copies = []
    for index in range(scale):
        contexts = {question.context: f"{question.context} {index}" for question in questions}
        copies += [q._replace(id=f"{index}-{q.id}", context=contexts[q.context]) for q in questions]
    return copies


def _write_file(path: Path, data: str | None, scale: int) -> int:
    """Write the format that `path` names, and return its number of questions or words."""
    if path.name in VECTOR_WRITERS:
        words = _list_words(scale)
        table = np.random.default_rng(0).standard_normal((len(words), _VECTOR_DIM), np.float32)
        VECTOR_WRITERS[path.name](path, words, table)
        return len(words)
    questions = _load_questions(data, scale)
    if path.name in QUESTION_WRITERS:
        QUESTION_WRITERS[path.name](path, questions)
    else:
        texts = {q.id: q.answers[0].text if q.answers else "" for q in questions}
        PREDICTION_WRITERS[path.name](path, texts)
    return len(questions)


def _measure_reading(path: Path, scale: int) -> tuple[int, float, float]:
    """Return the number of items read, the CPU seconds, and the peak bytes of this process."""
    start_time = time.process_time()
    if path.name in QUESTION_WRITERS:
        count = len(read_questions(path, labelled=True))
    elif path.name in PREDICTION_WRITERS:
        count = len([get_best_text(value) for _, value in read_prediction_pairs(path, [])])
    else:
        count = len(read_vectors(path, lambda *_: True, _list_words(scale)))
    peak_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        count,
        time.process_time() - start_time,
        peak_size * (1 if sys.platform == "darwin" else 1024),
    )


def _run_in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """A child inherits its parent's peak memory, so this process holds no data."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def benchmark_formats(
    temp_directory: Path, data: str | None, *, tenfold: bool
) -> Iterator[dict[str, Any]]:
    """Write each format and read it back, one at a time."""
    for name in *QUESTION_WRITERS, *PREDICTION_WRITERS, *VECTOR_WRITERS:
        for scale in (1, 10) if tenfold else (1,):
            (directory := temp_directory / "format").mkdir()
            path = directory / name
            expected_count = _run_in_new_process(_write_file, path, data, scale)
            count, seconds, peak_bytes = _run_in_new_process(_measure_reading, path, scale)
            if count != expected_count:
                raise RuntimeError(f"{name}: read {count:,} of {expected_count:,} items")
            files = path.iterdir() if path.is_dir() else directory.glob(f"{name}*")
            yield {
                "format": name,
                "items": count,
                "file MB": sum(file.stat().st_size for file in files) / 1e6,
                "CPU (s)": seconds,
                "peak GB": peak_bytes / 1e9,
            }
            shutil.rmtree(directory)
