"""Reading a run directory, finished or not."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from bidaf.data.overlap import get_hashes, hash_questions
from bidaf.data.split import TokenizedSplit
from bidaf.errors import CorruptFileError, UserError
from bidaf.formatting import format_value
from bidaf.inference.metrics import QuestionScores
from bidaf.inference.model_manifest import EnsembleMember
from bidaf.log import get_logger
from bidaf.runs import lease
from bidaf.runs.layout import (
    PROGRESS_FILE,
    RUN_MANIFEST_FILE,
    TEST_EVALUATIONS_DIRECTORY,
    TRIAL_RECORD_FILE,
    TRIALS_DIRECTORY,
    TrialLayout,
)
from bidaf.runs.provenance import format_current_time
from bidaf.runs.requests import RequestQueue
from bidaf.runs.retention import list_retained_paths
from bidaf.runs.schema import RUN_FORMAT_VERSION, Evaluation, RunManifest, SearchProgress, Trial
from bidaf.runs.search_config import MetricName
from bidaf.storage.assets import Asset, AssetStore
from bidaf.storage.directory import Directory, check_format_version
from bidaf.storage.locations import PathOrUri
from bidaf.storage.tensor_files import deserialize_arrays

logger = get_logger(__name__)


def read_record[Record: BaseModel](
    directory: Directory, name: str, record_class: type[Record]
) -> Record:
    """Return the parsed file `name`. Raises FileNotFoundError or CorruptFileError."""
    return directory.parse_file(name, record_class.model_validate_json)


def format_baseline_score(no_answer_f1: float) -> str:
    """Return the sentence that states the F1 of the no-answer baseline."""
    return f"Always predicting no answer scores {no_answer_f1:.2f} F1."


def describe_baseline(no_answer_f1: float | None, best_evaluations: list[Evaluation]) -> str:
    """Return the score of always predicting no answer, and say so if no trial beats it."""
    if no_answer_f1 is None:
        return ""
    text = format_baseline_score(no_answer_f1)
    if best_evaluations and not any(best.is_above_baseline for best in best_evaluations):
        text += " No model beats that by more than noise, so trials rank by NLL."
    return text


def rows_to_table(rows: list[dict[str, Any]]) -> pa.Table:
    """Return a table of rows whose keys may differ. Lists and mixed types become text."""
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(name) for row in rows]
        types = {type(value) for value in values} - {type(None)}
        if list in types or (len(types) > 1 and types != {int, float}):
            values = [None if value is None else format_value(value) for value in values]
        columns[name] = values
    return pa.table(columns)


class Run:
    """A read-only view of a run directory. It reads the trials once, on first use.

    Args:
        location: The run directory, a path or a URI.
    """

    def __init__(self, location: PathOrUri) -> None:
        self.directory = Directory(location, must_exist=True)
        if not self.directory.exists(RUN_MANIFEST_FILE):
            raise UserError(f"{self.directory} is not a run: it has no {RUN_MANIFEST_FILE}.")
        check_format_version(
            self.directory.read_json(RUN_MANIFEST_FILE),
            RUN_FORMAT_VERSION,
            f"The run {self.directory}",
        )
        self.manifest = read_record(self.directory, RUN_MANIFEST_FILE, RunManifest)
        self.assets = AssetStore(self.directory)
        self.requests = RequestQueue(self.directory)
        self.name = self.directory.name
        self.objective: MetricName = self.manifest.search.objective
        self.synthetic: bool = self.manifest.search.synthetic
        self.is_adaptive = bool(self.manifest.search.space)
        self.language: str = self.manifest.search.data.language
        self.corrupt_checkpoints: set[tuple[int, int]] = set()  # Trial and step, as found.
        self._pinned: dict[str, pa.Buffer] = {}

    def __fspath__(self) -> str:
        return self.directory.location

    @cached_property
    def file_sizes(self) -> dict[str, int]:
        """The size of each file of the trials, by its path in the run."""
        return self.directory.list_file_sizes(TRIALS_DIRECTORY)

    @cached_property
    def stop_numbers(self) -> set[int]:
        """The trials that count as stopped, though no writer has recorded that yet."""
        return self.requests.list_stop_numbers()

    def _read_trial(self, name: str) -> Trial | None:
        stop_numbers = self.stop_numbers  # First, as the writer deletes a request after the record.
        try:
            trial = read_record(self.directory, name, Trial)
        except FileNotFoundError:
            return None
        except CorruptFileError as error:
            logger.warning(f"{error}. The trial is left out, and a resumed search runs it again.")
            return None
        if trial.state == "running" and trial.number in stop_numbers:
            trial.state = "stopped"
        if self.manifest.revisions:  # The space may have gained keys since the record was written.
            trial.params |= self.manifest.search.select_space_values(trial.settings)
        return trial

    def read_trial(self, number: int) -> Trial:
        """Return one trial, without reading the others. Raises UserError if there is none."""
        if trial := self._read_trial(TrialLayout(number=number).record_path):
            return trial
        last = f"The last is {self.trials[-1].number}." if self.trials else "None has started."
        raise UserError(f"{self.directory} has no trial {number}. {last}")

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials whose record can be read, by number."""
        directories = filter(str.isdigit, self.directory.list_entries(TRIALS_DIRECTORY))
        names = [f"{TRIALS_DIRECTORY}/{name}/{TRIAL_RECORD_FILE}" for name in directories]
        with ThreadPoolExecutor(16) as pool:
            trials = (map if self.directory.local else pool.map)(self._read_trial, names)
            return sorted(filter(None, trials), key=lambda trial: trial.number)

    def pin_checkpoints(self) -> None:
        """Open the running trials' checkpoints, before a live search replaces them."""
        for index, trial in enumerate(self.trials):
            while trial.state == "running":
                try:
                    names = list_retained_paths(trial, self.objective, with_weights=True)
                    self._pinned |= {name: self.directory.memory_map(name) for name in names}
                    break
                except FileNotFoundError:
                    latest = self._read_trial(trial.record_path)
                    if latest in (None, trial):
                        break
                    trial = self.trials[index] = latest or trial

    @cached_property
    def progress(self) -> SearchProgress:
        """The recorded progress, or a lower bound if that is missing or corrupt."""
        with contextlib.suppress(FileNotFoundError, CorruptFileError):
            return read_record(self.directory, PROGRESS_FILE, SearchProgress)
        return SearchProgress(seconds=max((trial.seconds for trial in self.trials), default=0.0))

    @cached_property
    def no_answer_f1(self) -> float | None:
        """The dev F1 of always predicting no answer. None if the dev split is missing."""
        asset = self.assets.find(self.manifest.assets["dev"])
        if asset is None:
            return None
        return QuestionScores.from_no_answer(TokenizedSplit(asset)).aggregate_metrics()["f1"]

    def describe_baseline(self) -> str:
        """Return the F1 of always predicting no answer, and whether any trial beats it."""
        return describe_baseline(self.no_answer_f1, [best for _, best in self.rank_trials()])

    @cached_property
    def is_active(self) -> bool:
        """Whether a process is writing the run."""
        return lease.is_lease_held(self.directory)

    def get_trial_status(self, trial: Trial) -> str:
        """Return the trial's state, but `paused` for an unfinished trial that has no worker."""
        if trial.state != "running":
            return trial.state
        return (
            "running" if self.is_active and trial.number not in self.progress.waiting else "paused"
        )

    def rank_trials(self) -> list[tuple[Trial, Evaluation]]:
        """Return the evaluated trials, each with its best evaluation, best first."""
        scored = [
            (trial, best)
            for trial in self.trials
            if (best := trial.get_best_evaluation(self.objective))
        ]
        return sorted(scored, key=lambda pair: pair[1].get_sort_key(self.objective), reverse=True)

    def load_split(self, name: str) -> TokenizedSplit:
        """Return the split `train`, `dev` or `test`."""
        if name not in self.manifest.assets:
            raise UserError(f"{self.directory} has no {name} split: its data.{name} is null.")
        return TokenizedSplit(self.assets.get(self.manifest.assets[name]))

    def hash_training_questions(self, trial: Trial) -> np.ndarray:
        """Return the hashes of the questions that trained `trial`, or the model it fine-tunes."""
        parent = trial.assets.get("parent")
        inherited = [get_hashes(self.assets.get(parent))] if parent else []
        return np.concatenate([self._train_hashes, *inherited])

    @cached_property
    def _train_hashes(self) -> np.ndarray:
        return hash_questions(self.load_split("train"))

    def has_file(self, name: str) -> bool:
        """Return True if a trial's file existed when the run was listed, or is pinned."""
        return name in self._pinned or name in self.file_sizes

    def has_weights(self, trial: Trial, step: int) -> bool:
        """Return True if the checkpoint at `step` still has its weights and predictions."""
        paths = trial.get_weights_path(step), trial.get_log_probs_path(step)
        return all(map(self.has_file, paths))

    def _map_file(self, name: str) -> pa.Buffer:
        try:
            return self._pinned[name] if name in self._pinned else self.directory.memory_map(name)
        except FileNotFoundError as error:
            raise CorruptFileError(f"{name} is missing from {self.directory}.") from error

    def load_asset(self, name: str) -> Asset:
        """Return an Arrow file of a trial. Raises CorruptFileError if it is unreadable."""
        try:
            return Asset(self._map_file(name))
        except (OSError, pa.ArrowInvalid) as error:
            raise CorruptFileError(f"{name} in {self.directory} is corrupt.") from error

    def read_weights(self, name: str) -> bytes:
        """Return a weights file, after verifying its checksum."""
        content = bytes(self._map_file(name))
        deserialize_arrays(content, f"{name} in {self.directory}")
        return content

    def build_ensemble_member(self, trial: Trial, evaluation: Evaluation) -> EnsembleMember:
        """Return the description of one checkpoint, as `model.json` has it."""
        return EnsembleMember(
            name=f"{self.name}/{trial.number}@{evaluation.step}",
            settings=trial.settings,
            assets={
                r: key for r, key in trial.assets.items() if r not in ("train", "dev", "parent")
            },
            weights_file=trial.get_weights_path(evaluation.step),
            f1=evaluation.f1,
            selection_score=evaluation.get_signed_metric("f1"),
        )

    def record_test_evaluation(self, description: str) -> None:
        """Record that the test split was scored. Each record is a file, so it needs no lease."""
        record = {"time": format_current_time(), "what": description}
        self.directory.write_json(f"{TEST_EVALUATIONS_DIRECTORY}/{uuid.uuid4().hex}.json", record)

    def count_test_evaluations(self) -> int:
        """Return how often the test split has been scored."""
        return len(self.directory.list_entries(TEST_EVALUATIONS_DIRECTORY))

    def build_trial_rows(self) -> list[dict[str, Any]]:
        """Return a row for each trial, best first, with the scores of its best checkpoint."""
        unscored = [(trial, None) for trial in self.trials if not trial.curve]
        scores = "f1", "em", "avna", "nll", "tuned_em" if self.objective == "em" else "tuned_f1"
        return [
            {
                "trial": trial.number,
                "state": self.get_trial_status(trial),
                **{name: best and getattr(best, name) for name in scores},
                "no_answer_f1": self.no_answer_f1,
                "beats_no_answer": best and best.is_above_baseline,
                "best_epoch": best and best.epochs,
                "epochs": trial.curve[-1].epochs if trial.curve else 0.0,
                "seconds": trial.seconds,
                "parameter_count": trial.parameter_count,
                "inference_mflops": trial.inference_mflops,
                **trial.params,
            }
            for trial, best in [*self.rank_trials(), *unscored]
        ]

    def trials_table(self) -> pa.Table:
        """Return a pyarrow table with the leaderboard's columns and every setting of each trial."""
        settings = {trial.number: trial.settings for trial in self.trials}
        return rows_to_table([row | settings[row["trial"]] for row in self.build_trial_rows()])

    def curves_table(self) -> pa.Table:
        """Return a pyarrow table with a row for each evaluation of each trial."""
        return rows_to_table(
            [{"trial": t.number, **e.model_dump()} for t in self.trials for e in t.curve]
        )
