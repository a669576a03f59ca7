"""Requests to a run's writer from other processes: to add a trial, or to stop one.

Each request is one file, written atomically and never changed, so it needs no lease. Its name
follows from its content, so repeating a request changes nothing.
"""

import contextlib
import json
import re

from pydantic import BaseModel

from bidaf.errors import CorruptFileError
from bidaf.log import get_logger
from bidaf.runs.layout import REQUESTS_DIRECTORY
from bidaf.runs.schema import Trial
from bidaf.settings import FlatConfig
from bidaf.storage.assets import compute_content_hash
from bidaf.storage.directory import Directory

logger = get_logger(__name__)


class AddRequest(BaseModel):
    """`requests/add-HASH.json`: a config to run. The other fields are those of its `Trial`."""

    time: float  # Orders the queue.
    params: FlatConfig
    settings: FlatConfig
    assets: dict[str, str]


def _get_stop_path(trial_number: int) -> str:
    return f"{REQUESTS_DIRECTORY}/stop-{trial_number}"


class RequestQueue:
    """The requests of one run.

    A request to add is retained, so that its trial runs again if the record is lost. It is pending
    until a trial has its settings. A request to stop is deleted once the trial's record has ended.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._pending: dict[str, AddRequest] = {}  # By file name.
        self._read_names: set[str] = set()

    def _match_entries(self, pattern: str) -> list[re.Match[str]]:
        names = self._directory.list_entries(REQUESTS_DIRECTORY)
        return [match for name in names if (match := re.fullmatch(pattern, name))]

    def request_add(self, request: AddRequest) -> None:
        """Queue a config."""
        key = compute_content_hash(json.dumps(request.settings, sort_keys=True).encode())
        self._directory.write_json(f"{REQUESTS_DIRECTORY}/add-{key}.json", request.model_dump())

    def _read_add_request(self, name: str) -> None:
        try:
            with contextlib.suppress(FileNotFoundError):
                path = f"{REQUESTS_DIRECTORY}/{name}"
                request = self._directory.parse_file(path, AddRequest.model_validate_json)
                self._pending[name] = request
        except CorruptFileError as error:
            logger.warning(f"{error}. Add that config again.")
        self._read_names.add(name)

    def list_pending_adds(self, trials: list[Trial]) -> list[AddRequest]:
        """Return the queued configs that none of `trials` has, oldest first."""
        for match in self._match_entries(r"add-\w+\.json"):
            if match[0] not in self._read_names:
                self._read_add_request(match[0])
        self._pending = {
            name: request
            for name, request in self._pending.items()
            if not any(trial.settings == request.settings for trial in trials)
        }
        return sorted(self._pending.values(), key=lambda request: request.time)

    def request_stop(self, trial_number: int) -> None:
        """Ask for a trial to be stopped."""
        self._directory.write_bytes(_get_stop_path(trial_number), b"")

    def list_stop_numbers(self) -> set[int]:
        """Return the numbers of the trials that are to be stopped."""
        return {int(match[1]) for match in self._match_entries(r"stop-([0-9]+)")}

    def delete_stop(self, trial_number: int) -> None:
        """Delete the request to stop a trial. Only the writer may."""
        self._directory.delete_file(_get_stop_path(trial_number))
