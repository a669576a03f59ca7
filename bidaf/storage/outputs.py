"""Writing the files that `--out` names, with checks against overwriting the user's files."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs
import pyarrow as pa

from bidaf.errors import UserError
from bidaf.storage.assets import compute_content_hash
from bidaf.storage.directory import split_location
from bidaf.storage.locations import PathOrUri, get_base_name, is_uri

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_DESCRIPTOR_PREFIXES = "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"
_MANIFESTS = "run.json", "model.json"
# The top-level entries of a run directory or an exported model.
_RESERVED_NAMES = {
    *_MANIFESTS,
    *("progress.json", "lease.json", ".lock", "trials.parquet", "curves.parquet", "optuna.log"),
    *("assets", "trials", "weights", "test-looks", "requests"),
}
_MAX_RESERVED_DEPTH = 3


def _get_suffixes(location: PathOrUri) -> list[str]:
    return PurePosixPath(get_base_name(location).lower()).suffixes


def get_codec(location: PathOrUri) -> str | None:
    """Return the compression that the file name implies."""
    return _CODECS.get("".join(_get_suffixes(location)[-1:]))


def get_format_suffix(location: PathOrUri) -> str:
    """Return the lower-case suffix that names the format: `.csv` for `scores.CSV.gz`."""
    suffixes = _get_suffixes(location)
    return "".join((suffixes[:-1] if get_codec(location) else suffixes)[-1:])


def is_stream(location: PathOrUri) -> bool:
    """Return True for a device, a pipe or an open descriptor, which cannot be replaced."""
    path = os.path.abspath(os.path.expanduser(location))
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return not is_uri(location) and (is_special or path.startswith(_DESCRIPTOR_PREFIXES))


def check_not_reserved(location: PathOrUri) -> None:
    """Raise if `location` is, or is inside, a reserved entry of a run or model directory."""
    parent = location
    for _ in range(_MAX_RESERVED_DEPTH):
        if not get_base_name(parent):
            return
        directory, name = split_location(parent)
        if name in _RESERVED_NAMES and any(map(directory.exists, _MANIFESTS)):
            raise UserError(
                f"{location} is part of the run or model in {directory}. Give another --out."
            )
        parent = directory.location


def check_distinct(locations: Iterable[PathOrUri]) -> None:
    """Raise if two of a command's inputs and outputs are the same file."""
    visited = set()
    for location in locations:
        path = location if is_uri(location) else os.path.realpath(os.path.expanduser(location))
        if path in visited and not is_stream(location):
            raise UserError(f"{location} is specified twice, and writing would destroy it.")
        visited.add(path)


@dataclass(frozen=True)
class OutputFile:
    """An output file. The constructor validates it, so that a command fails early.

    Without `force`, it replaces only an unmodified earlier output of the same `kind`. The user's
    state directory contains an empty marker file for the content hash of each output.
    """

    location: PathOrUri
    kind: str
    force: bool = False

    def __post_init__(self) -> None:
        self._check_replaceable()

    def _get_marker_path(self, content: bytes | pa.Buffer) -> Path:
        name = f"{self.kind}-{compute_content_hash(content)}"
        return platformdirs.user_state_path("bidaf") / "outputs" / name

    def _check_replaceable(self) -> None:
        if is_stream(self.location):
            return
        directory, name = split_location(self.location)
        info = directory.get_info(name)
        if directory.exists(name) and not info.is_file:
            raise UserError(f"{self.location} is a directory. Give a file name.")
        directory.check_writable(name)
        if info.size and os.path.exists(self._get_marker_path(directory.memory_map(name))):
            return
        check_not_reserved(self.location)
        if info.size and not self.force:
            raise UserError(
                f"{self.location} exists, and is not an unmodified output of this command. "
                "Give another name, or add --force to replace it."
            )

    def write(self, content: str | bytes) -> None:
        """Write atomically, with the compression that the name implies."""
        data = content.encode() if isinstance(content, str) else content
        if codec := get_codec(self.location):
            sink = pa.BufferOutputStream()
            with pa.CompressedOutputStream(sink, codec) as compressed:
                compressed.write(data)
            data = bytes(sink.getvalue())
        if is_stream(self.location):
            with open(os.path.expanduser(self.location), "ab") as stream:
                stream.write(data)
            return
        self._check_replaceable()
        with contextlib.suppress(OSError):  # With a read-only home, a rerun requires `force`.
            marker = self._get_marker_path(data)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        directory, name = split_location(self.location)
        directory.write_bytes(name, data)
