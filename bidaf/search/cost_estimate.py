"""`check`: what a search will cost. A few steps of sampled configs are timed, with no download."""

import itertools
import math
import random
import time
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from bidaf.data.dummy import build_dummy_embedding_assets, generate_dummy_questions
from bidaf.data.readers import read_questions
from bidaf.data.settings import DataSettings, HoldoutSettings
from bidaf.data.source_specs import SQUAD_DEV, SQUAD_TRAIN, is_trained_source
from bidaf.data.split import TokenizedSplit
from bidaf.data.types import Question
from bidaf.runs.search_config import SearchConfig
from bidaf.search.config.loader import load_search
from bidaf.search.config.overrides import Overrides
from bidaf.search.inputs import check_inputs, list_input_sources
from bidaf.search.pretrained import resolve_pretrained_settings
from bidaf.search.run_setup import compute_rungs
from bidaf.search.schedulers import create_scheduler
from bidaf.search.space import SearchSpace, TrialConfig, make_random_suggester
from bidaf.search.state import SearchState
from bidaf.settings import FlatConfig
from bidaf.storage.assets import Asset
from bidaf.storage.locations import PathOrUri
from bidaf.train.settings import TrialSettings

if TYPE_CHECKING:
    from bidaf.train.trainer import Trainer

_SQUAD_QUESTION_COUNTS = {SQUAD_TRAIN: 130_319, SQUAD_DEV: 6_078}
_CONFIG_COUNT, _TIMED_STEP_COUNT = 3, 10
_TIMED_TRAIN_COUNT, _TIMED_DEV_COUNT = 1500, 60
_TYPICAL_VECTOR_DIM, _TYPICAL_WORD_COUNT, _TYPICAL_CONCURRENCY = 300, 100_000, 8
_SPLIT_BYTES_PER_QUESTION, _ANSWER_BYTES_PER_QUESTION = 550, 50


@dataclass(frozen=True)
class CostEstimate:
    """The expected cost of a search.

    Attributes:
        trials: The number of trials.
        epochs: The maximum for one trial.
        rungs: The epochs at which the scheduler decides.
        samples: The params of the configs that were timed.
        total_epochs: The epochs of all trials together.
        questions: The size of the training set.
        seconds: The time for one worker on `device`.
        device: The processor that was timed.
        disk_bytes: The peak size of the run directory.
    """

    trials: int
    epochs: float
    rungs: list[float]
    samples: list[FlatConfig]
    total_epochs: float
    questions: int
    seconds: float
    device: str
    disk_bytes: float


class _DataSize(NamedTuple):
    train_count: int
    dev_count: int


class _TrialCost(NamedTuple):
    epoch_seconds: float
    checkpoint_bytes: float  # Weights and dev log-probabilities, snapshots included.
    resume_bytes: float
    device: str


def _sample_configs(search: SearchConfig) -> list[TrialConfig]:
    space, rng = SearchSpace(search), random.Random(search.seed)
    if not search.space:
        points = rng.sample(
            search.points[: search.max_trials], min(_CONFIG_COUNT, search.max_trials)
        )
        return list(map(space.resolve_grid_point, points))
    configs = (space.sample_config(make_random_suggester(rng)) for _ in range(100 * _CONFIG_COUNT))
    valid_configs = (config for config in configs if not config.settings.find_validation_error())
    return list(itertools.islice(valid_configs, _CONFIG_COUNT))


def _sample_questions(data: DataSettings) -> tuple[list[Question], _DataSize]:
    """Return questions to time, and the sizes of the real splits."""
    if data.train in _SQUAD_QUESTION_COUNTS:
        sample = generate_dummy_questions(_TIMED_TRAIN_COUNT)
        file_count = _SQUAD_QUESTION_COUNTS[data.train]
    else:
        questions = read_questions(data.train, labelled=True)
        file_count = len(questions)
        sample = questions[:: math.ceil(file_count / _TIMED_TRAIN_COUNT)]
        sample.append(next(question for question in questions if question.answers))
    if isinstance(data.dev, HoldoutSettings):
        dev_count = round(file_count * data.dev.holdout)
    else:
        dev_count = _SQUAD_QUESTION_COUNTS.get(data.dev) or len(
            read_questions(data.dev, labelled=True)
        )
    holdout = sum(s.holdout for s in (data.dev, data.test) if isinstance(s, HoldoutSettings))
    return sample, _DataSize(round(file_count * (1 - holdout)), dev_count)


def _time_trainer(trainer: "Trainer") -> tuple[float, float, float]:
    """Return the seconds for a training window, and the seconds and bytes for a dev question."""
    from bidaf.runtime.device import synchronize_and_get_time

    # The first round compiles the kernels, and on a GPU the second captures the graphs.
    for _ in range(3 if trainer.device.type == "cuda" else 2):
        start_time, trainer.example_count = time.perf_counter(), 0
        for index in range(_TIMED_STEP_COUNT):  # Across the trial, as its start may be cropped.
            trainer.step = int(
                trainer.batch_sampler.total_steps * (index + 0.5) / _TIMED_STEP_COUNT
            )
            trainer.train_step()
        training_seconds = synchronize_and_get_time(trainer.device) - start_time
        start_time = time.perf_counter()
        log_probs = trainer.predict_dev_log_probs()
        dev_seconds = time.perf_counter() - start_time
    dev_count = len(trainer.dev)
    window_seconds = training_seconds / trainer.example_count
    return window_seconds, dev_seconds / dev_count, log_probs.values.nbytes / dev_count


def _measure_trial_cost(
    settings: TrialSettings, assets: dict[str, Asset], size: _DataSize, thread_count: int
) -> _TrialCost:
    from bidaf.runtime.allocator import configure_allocator
    from bidaf.runtime.device import describe_device
    from bidaf.runtime.threads import limit_threads
    from bidaf.train.batch_sampler import TRAIN_EVAL_SAMPLE_SIZE
    from bidaf.train.trainer import Trainer

    configure_allocator()
    train, words = settings.train, settings.model.words
    on_all_questions = settings.model_copy(
        update={"train": train.model_copy(update={"fraction": 1.0})}
    )
    with limit_threads(thread_count):
        trainer = Trainer(on_all_questions, 1, assets)
        window_seconds, question_seconds, question_bytes = _time_trainer(trainer)
        device = describe_device(trainer.device)
    windows_per_question = len(trainer.batch_sampler.windows) / len(TokenizedSplit(assets["train"]))
    training_seconds = size.train_count * train.fraction * windows_per_question * window_seconds
    evaluation_seconds = question_seconds * (size.dev_count + TRAIN_EVAL_SAMPLE_SIZE)
    weight_bytes = len(trainer.serialize_ema_weights())
    resume_bytes = sum(tensor.nbytes for tensor in trainer.state_dict().values())
    resume_ratio = resume_bytes / weight_bytes  # It depends on the optimizer.
    if words.trainable_copy:
        word_count = min(size.train_count, _TYPICAL_WORD_COUNT)
        weight_bytes += 4 * _TYPICAL_VECTOR_DIM * len(words.vectors) * word_count
    checkpoint_count = 1 + len(train.schedule.get_snapshot_steps(1000))
    return _TrialCost(
        training_seconds + evaluation_seconds / train.eval_every,
        checkpoint_count * (weight_bytes + question_bytes * size.dev_count),
        resume_ratio * weight_bytes,
        device,
    )


def _estimate_disk_bytes(
    search: SearchConfig, costs: list[_TrialCost], size: _DataSize, vector_dim: int, has_rungs: bool
) -> float:
    trial_count, training_words = search.max_trials, min(size.train_count, _TYPICAL_WORD_COUNT)
    # A paused trial retains its resume state and its weights, as one on a worker does.
    paused_count = search.asha.min_completed_trials if has_rungs and search.asha.pause else 0
    concurrency = search.resources.concurrency or _TYPICAL_CONCURRENCY
    running_count = min(trial_count, concurrency + paused_count)
    retained_count = min(trial_count, (search.keep_weights or trial_count) + running_count)
    vector_count = sum(
        training_words + (0 if is_trained_source(source) else search.data.frequent_words)
        for key, source in list_input_sources(search).items()
        if key.startswith("vectors.")
    )
    return (
        2 * vector_dim * vector_count
        + _SPLIT_BYTES_PER_QUESTION * (size.train_count + 2 * size.dev_count)
        + _ANSWER_BYTES_PER_QUESTION * size.dev_count * trial_count
        + retained_count * fmean(cost.checkpoint_bytes for cost in costs)
        + running_count * fmean(cost.resume_bytes for cost in costs)
    )


def check(file: PathOrUri, overrides: Overrides = (), *, demo: bool = False) -> CostEstimate:
    """Validate a search and its local inputs, and estimate its time and disk space.

    Args:
        file: A search file, or the name of a built-in search or preset.
        overrides: `KEY=VALUE` strings, or a mapping from key to value.
        demo: Check the file as `demo` changes it.

    Returns:
        The estimate, from a few timed steps on this machine.
    """
    search = resolve_pretrained_settings(load_search(file, overrides, demo=demo), {})
    check_inputs(list_input_sources(search))
    questions, size = _sample_questions(search.data)
    from bidaf.data.tokenization import tokenize_questions

    assets = {
        "train": tokenize_questions(questions, search.data.language),
        "dev": tokenize_questions(questions[-_TIMED_DEV_COUNT:], search.data.language),
    }
    configs = _sample_configs(search)
    vector_names = {name for config in configs for name in config.settings.model.words.vectors}
    vector_dim = search.data.trained_width if search.synthetic else _TYPICAL_VECTOR_DIM
    assets |= build_dummy_embedding_assets(
        TokenizedSplit(assets["train"]), vector_names, vector_dim
    )
    costs = [_measure_trial_cost(c.settings, assets, size, search.resources.cpus) for c in configs]
    rungs = compute_rungs(search, size.train_count)
    total_epochs = create_scheduler(SearchState(search, rungs)).estimate_remaining_epochs()
    return CostEstimate(
        trials=search.max_trials,
        epochs=search.budget.epochs,
        rungs=rungs,
        samples=[config.params for config in configs],
        total_epochs=total_epochs,
        questions=size.train_count,
        seconds=total_epochs * fmean(cost.epoch_seconds for cost in costs),
        device=costs[0].device,
        disk_bytes=_estimate_disk_bytes(search, costs, size, vector_dim, bool(rungs)),
    )
