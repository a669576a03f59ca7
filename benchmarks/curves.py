"""Records the learning curves of random configs of a search space, as a table to replay."""

import csv
import math
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.fixtures import prepare_trial_assets
from bidaf.data.preprocessing import Preprocessor
from bidaf.runs.search_config import SearchConfig
from bidaf.runtime.allocator import configure_allocator
from bidaf.runtime.threads import limit_threads
from bidaf.search.config.loader import load_search
from bidaf.search.schedulers import create_scheduler
from bidaf.search.space import SearchSpace, TrialConfig, make_random_suggester, to_canonical_json
from bidaf.search.state import SearchState
from bidaf.train.trainer import Trainer

SEARCH_PATH = Path(__file__).with_name("curves.yaml")
_ATTEMPTS_PER_CONFIG = 100


def sample_distinct_configs(search: SearchConfig) -> list[TrialConfig]:
    """Return up to `budget.trials` configs. Each has its own seed, unless the file sets one."""
    space, configs = SearchSpace(search), dict[str, TrialConfig]()
    for seed in range(_ATTEMPTS_PER_CONFIG * search.max_trials):
        params = space.sample_config(make_random_suggester(random.Random(seed))).params
        values = {"train.seed": search.fixed.get("train.seed", seed)} | params
        configs.setdefault(
            to_canonical_json(params), TrialConfig(params, space.resolve_settings(values))
        )
        if len(configs) == search.max_trials:
            break
    return list(configs.values())


def _train_and_evaluate(trainer: Trainer, epochs: Sequence[float]) -> Iterator[dict[str, float]]:
    """Yield the columns of each evaluation. Durations are CPU seconds, and the loss is dev NLL."""
    start_time = time.process_time()
    for epoch in epochs:
        while trainer.step < trainer.batch_sampler.epochs_to_steps(epoch):
            trainer.train_step()
        evaluation_start_time = time.process_time()
        output = trainer.create_evaluator().evaluate_model()
        end_time, metrics = time.process_time(), output[0] if output else {}
        yield {
            "epochs": epoch,
            "seconds": round(end_time - start_time, 2),
            "loss": round(metrics.get("nll", math.nan), 4),
            "evaluation_seconds": round(end_time - evaluation_start_time, 2),
            "f1": round(metrics.get("f1", math.nan), 2),
        }


def record_curves(output_path: Path, overrides: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Append the missing curves to `output_path`, and yield the last row of each."""
    configure_allocator()
    search = load_search(SEARCH_PATH, overrides)
    preprocessor = Preprocessor(search.data)
    rungs = create_scheduler(SearchState(search)).get_evaluation_epochs(math.inf)
    epochs = [*rungs, search.budget.epochs]
    output_path.touch()
    with output_path.open(newline="") as file:
        recorded = {tuple(row[key] for key in search.space) for row in csv.DictReader(file)}
    for params, settings in sample_distinct_configs(search):
        cells = {key: str(params.get(key, "")) for key in search.space}
        if tuple(cells.values()) in recorded:
            continue
        assets = prepare_trial_assets(search, settings, preprocessor)
        with limit_threads(1):
            trainer = Trainer(settings, epochs[-1], assets, torch.device("cpu"))
            rows = [cells | columns for columns in _train_and_evaluate(trainer, epochs)]
        with output_path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerows(rows)
        yield rows[-1]
