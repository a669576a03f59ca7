"""Keeping an Optuna journal in a run directory equal to the run's trials.

optuna-dashboard rereads a journal from the offset that it has reached. So the file is replaced
atomically, but each version extends the previous one, also across resumes.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from bidaf.runs.schema import Trial
from bidaf.runs.search_config import SearchConfig
from bidaf.search.optuna_conversion import create_frozen_trial, silence_optuna
from bidaf.storage.directory import Directory

JOURNAL_FILE = "optuna.log"
_STATES = {"running": TrialState.RUNNING, "completed": TrialState.COMPLETE}


class _MemoryBackend(BaseJournalBackend):
    """The lines of a journal file, with no lock that could outlive a kill."""

    def __init__(self, content: bytes = b"") -> None:
        self.lines = content.splitlines(keepends=True)

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.lines[log_number_from:])

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]


def _convert_trial(search: SearchConfig, trial: Trial) -> FrozenTrial:
    """Only a trial of full length is COMPLETE. Params outside the space become attributes."""
    best = trial.get_best_evaluation(search.objective) if trial.state == "completed" else None
    curve = [] if trial.has_failed else trial.curve
    frozen = create_frozen_trial(
        search.space,
        trial.params,
        state=_STATES.get(trial.state, TrialState.PRUNED),
        value=best.get_signed_metric(search.objective) if best else None,
        intermediate_values={
            e.rung: e.get_signed_metric(search.asha.metric) for e in curve if e.rung is not None
        },
    )
    outside_params = {key: value for key, value in trial.params.items() if key not in frozen.params}
    frozen.user_attrs = {"state": trial.state} | outside_params
    return frozen


def _can_extend(stored: FrozenTrial, expected: FrozenTrial) -> bool:
    """Return True if Optuna can change `stored` into `expected`."""
    if (stored.params, stored.distributions) != (expected.params, expected.distributions):
        return False
    is_same_result = (stored.state, stored.values) == (expected.state, expected.values)
    return stored.state == TrialState.RUNNING or is_same_result


class OptunaJournal:
    """One study. A change that Optuna cannot express, as of the space, replaces it with another."""

    def __init__(self, directory: Directory, search: SearchConfig) -> None:
        silence_optuna()
        self._directory, self._search = directory, search
        self._backend = _MemoryBackend()
        self._storage = JournalStorage(self._backend)
        self._ended_numbers: dict[int, int] = {}  # Of trials that need no update, by their index.

    def _load_file(self) -> bytes:
        """Adopt what an earlier writer or the dashboard has appended, and return the content."""
        try:
            content = self._directory.read_bytes(JOURNAL_FILE)
        except FileNotFoundError:
            return b""
        if content.endswith(b"\n") and content != b"".join(self._backend.lines):
            with contextlib.suppress(
                ValueError, LookupError, TypeError, AssertionError
            ):  # Corrupt.
                backend = _MemoryBackend(content)
                self._storage, self._backend = JournalStorage(backend), backend
                self._ended_numbers.clear()
        return content

    def _get_study_id(self) -> int:
        """Return the id of the study, after creating it if there is none."""
        try:
            return self._storage.get_study_id_from_name(self._search.name)
        except KeyError:
            for study in self._storage.get_all_studies():  # The search file was renamed.
                self._storage.delete_study(self._storage.get_study_id_from_name(study.study_name))
            self._ended_numbers.clear()
            return self._storage.create_new_study([StudyDirection.MAXIMIZE], self._search.name)

    def _extend_trial(self, study_id: int, stored: FrozenTrial, expected: FrozenTrial) -> None:
        storage = self._storage
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, stored.number)
        for rung, value in expected.intermediate_values.items():
            if rung not in stored.intermediate_values:
                storage.set_trial_intermediate_value(trial_id, rung, value)
        if expected.state != TrialState.RUNNING:
            storage.set_trial_user_attr(trial_id, "state", expected.user_attrs["state"])
            storage.set_trial_state_values(trial_id, expected.state, expected.values)

    def _extend_study(self, trials: list[Trial]) -> bool:
        """Append what has changed. Returns False if that cannot make the study equal `trials`."""
        study_id = self._get_study_id()
        stored = self._storage.get_all_trials(study_id, deepcopy=False)
        for index, trial in enumerate(trials):
            if self._ended_numbers.get(index) == trial.number:
                continue
            expected = _convert_trial(self._search, trial)
            if index >= len(stored):
                self._storage.create_new_trial(study_id, expected)
            elif not _can_extend(stored[index], expected):
                return False
            elif stored[index].state == TrialState.RUNNING:
                self._extend_trial(study_id, stored[index], expected)
            if trial.state != "running":
                self._ended_numbers[index] = trial.number
        return len(stored) <= len(trials)

    def update(self, trials: list[Trial]) -> None:
        """Make the file's study equal `trials`."""
        previous_content = self._load_file()
        if not self._extend_study(trials):
            self._storage.delete_study(self._get_study_id())
            self._extend_study(trials)
        if (content := b"".join(self._backend.lines)) != previous_content:
            self._directory.write_bytes(JOURNAL_FILE, content)
