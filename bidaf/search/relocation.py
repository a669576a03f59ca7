"""Recognizing, by content, a file that a trial's settings name and that has since moved."""

from typing import Any

from bidaf.data.preprocessing import Preprocessor
from bidaf.errors import UserError
from bidaf.runs.reader import Run
from bidaf.runs.search_config import SearchConfig
from bidaf.search.inputs import SUBWORD_INPUT_PREFIX, list_input_sources
from bidaf.search.pretrained import (
    PRETRAINED_ASSET_PREFIX,
    list_pretrained_locations,
    load_pretrained_member,
)
from bidaf.storage.assets import compute_content_hash
from bidaf.storage.directory import Directory


def _replace_strings(value: Any, replacements: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_strings(inner, replacements) for key, inner in value.items()}
    if isinstance(value, list):
        return [_replace_strings(inner, replacements) for inner in value]
    return replacements.get(value, value) if isinstance(value, str) else value


def _hash_recorded_files(run: Run) -> dict[str, str]:
    """Return the content hash of each subword file and pretrained model, by its recorded path."""
    hashes = {
        key.removeprefix(SUBWORD_INPUT_PREFIX): fingerprint
        for key, fingerprint in run.manifest.inputs.items()
        if key.startswith(SUBWORD_INPUT_PREFIX)
    }
    for name, key in run.manifest.assets.items():
        if name.startswith(PRETRAINED_ASSET_PREFIX) and (asset := run.assets.find(key)):
            hashes[name.removeprefix(PRETRAINED_ASSET_PREFIX)] = asset.meta["hash"]
    return hashes


def restore_recorded_paths(
    search: SearchConfig, run: Run, preprocessor: Preprocessor
) -> SearchConfig:
    """Return `search` with the path on record for each moved file, so that its trials compare.

    `preprocessor` reads those files at their new paths.
    """
    recorded = _hash_recorded_files(run)
    model_paths = set(list_pretrained_locations(search))
    paths = model_paths | {
        path
        for key, path in list_input_sources(search).items()
        if key.startswith(SUBWORD_INPUT_PREFIX)
    }
    old_paths = {fingerprint: path for path, fingerprint in recorded.items() if path not in paths}
    replacements = {}
    for path in sorted(paths - recorded.keys()):
        try:
            if path in model_paths:
                fingerprint = compute_content_hash(
                    Directory(path).read_bytes(load_pretrained_member(path).weights_file)
                )
            else:
                fingerprint = preprocessor.fingerprint_source(path)
        except (UserError, FileNotFoundError):
            continue  # The check of the inputs reports it, with its key.
        if fingerprint in old_paths:
            replacements[path] = old_paths.pop(fingerprint)
            preprocessor.moved_files[replacements[path]] = path
    if not replacements:
        return search
    sections = search.model_dump(include={"fixed", "space", "points"})
    return SearchConfig.model_validate(
        search.model_dump() | _replace_strings(sections, replacements)
    )
