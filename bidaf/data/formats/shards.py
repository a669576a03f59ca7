"""The files of a source that is a directory or a glob."""

import itertools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bidaf.data.formats.content import get_content_suffix
from bidaf.data.source_specs import SourceKind, parse_source
from bidaf.errors import UserError, format_first_items

_DATA_SUFFIXES = ".parquet", ".pq", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv"
_METADATA_NAMES = "state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|val|eval|test)(?:ing|id|idation)?(?![a-z])")
_SHARD_NUMBER = re.compile(r"-(\d+)-of-(\d+)")


class Shard(NamedTuple):
    """One file of a source."""

    path: str
    title: str | None = None  # A table partitioned by title has it only in its directory names.


def _is_data_file(root: Path, path: Path) -> bool:
    is_hidden = any(part.startswith((".", "_")) for part in path.relative_to(root).parts)
    return not is_hidden and path.name not in _METADATA_NAMES and not path.is_dir()


def _compute_natural_sort_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _select_data_files(root: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the data files among `paths`, with `part-2` before `part-10`."""
    candidates = (path for path in paths if get_content_suffix(path) in _DATA_SUFFIXES)
    data_paths = sorted(path for path in candidates if _is_data_file(root, path))  # Breaks ties.
    return sorted(data_paths, key=_compute_natural_sort_key)


def _check_single_data_set(directory: Path, paths: list[Path]) -> None:
    """Raise if `paths` belong to several splits or formats, or if a numbered shard is missing."""
    names = [re.sub(r"title=[^/]*/", "", str(path.relative_to(directory))) for path in paths]
    examples_by_kind: dict[str, dict[object, str]] = {
        "splits": {frozenset(_SPLIT_NAME.findall(name.lower())): name for name in names},
        "formats": {get_content_suffix(name): name for name in names},
    }
    for kind, examples in examples_by_kind.items():
        if len(examples) > 1:
            raise UserError(
                f"{directory} contains several {kind}: {format_first_items(examples.values())}. "
                "Give one file or subdirectory, or a glob such as 'train-*.parquet'."
            )
    counts = [int(match[2]) for name in names if (match := _SHARD_NUMBER.search(name))]
    if len(counts) < max(counts, default=0):
        raise UserError(f"{directory} contains only {len(counts)} of its {max(counts)} shards.")


def _list_directory(directory: Path) -> list[Path]:
    """Return the files of a data set that `datasets` saved, or else all data files."""
    try:
        if (directory / "dataset_dict.json").is_file():
            splits = json.loads((directory / "dataset_dict.json").read_bytes())["splits"]
            if len(splits) != 1:
                raise UserError(
                    f"{directory} contains several splits: {', '.join(splits)}. Give one, such "
                    f"as {directory / splits[0]}."
                )
            directory /= splits[0]
        if (directory / "state.json").is_file():
            # The directory may also contain cache files, which `state.json` does not list.
            entries = json.loads((directory / "state.json").read_bytes())["_data_files"]
            return [directory / entry["filename"] for entry in entries]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{directory} is not a valid saved data set: {error!r}.") from error
    paths = _select_data_files(directory, directory.rglob("*"))
    _check_single_data_set(directory, paths)
    return paths


def _expand_glob(pattern: Path) -> list[Path]:
    # An existing parent directory is literal, even if its name has brackets.
    root = next(filter(Path.is_dir, pattern.parents))
    return _select_data_files(root, root.glob(str(pattern.relative_to(root))))


def _get_partition_title(path: Path) -> str | None:
    titles = (part.removeprefix("title=") for part in path.parts[:-1] if part.startswith("title="))
    return next((unquote(title) for title in titles if title != "__HIVE_DEFAULT_PARTITION__"), None)


def list_shards(source: str) -> list[Shard]:
    """Return the files of a local directory or glob in reading order, or else `source` itself."""
    if parse_source(source).kind is not SourceKind.FILE:
        return [Shard(source)]
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        paths = _list_directory(path)
    elif os.path.exists(path):
        return [Shard(source)]
    elif re.search(r"[*?[]", source):
        paths = _expand_glob(path)
    else:
        raise UserError(f"{source}: no such file.")
    if not paths:
        raise UserError(f"{source}: no such file with a suffix among {', '.join(_DATA_SUFFIXES)}.")
    if missing_paths := list(itertools.filterfalse(os.path.isfile, paths)):
        raise UserError(f"{source}: no such file: {format_first_items(missing_paths)}.")
    return [Shard(str(path), _get_partition_title(path)) for path in paths]
