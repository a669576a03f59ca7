"""Opening a run directory for a search: creating the run, or resuming it."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from bidaf.data.preprocessing import Preprocessor
from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.model.plugins import list_plugin_modules
from bidaf.runs.layout import LEASE_FILE, LOCK_FILE, RUN_MANIFEST_FILE
from bidaf.runs.lease import Lease
from bidaf.runs.provenance import compute_source_hash, list_package_versions
from bidaf.runs.reader import Run
from bidaf.runs.schema import RunManifest
from bidaf.runs.search_config import SearchConfig
from bidaf.runs.writer import RunWriter
from bidaf.search.inputs import fingerprint_inputs
from bidaf.search.pretrained import resolve_pretrained_settings
from bidaf.search.relocation import restore_recorded_paths
from bidaf.search.required_assets import list_data_warnings, prepare_assets
from bidaf.search.resume_check import check_resumable, restore_demo_vectors, restore_grid_order
from bidaf.search.revisions import record_revision
from bidaf.search.schedulers import create_scheduler
from bidaf.search.space import SearchSpace
from bidaf.search.state import SearchState
from bidaf.search.warm_start import load_warm_start, restore_warm_start
from bidaf.storage.assets import AssetStore
from bidaf.storage.directory import Directory

logger = get_logger(__name__)

_ALLOWED_ENTRIES = "assets", LEASE_FILE, LOCK_FILE, ".DS_Store"  # Of a directory with no run yet.


def compute_rungs(search: SearchConfig, question_count: int) -> list[float]:
    """Return the scheduler's evaluation epochs, for the smallest training set of any trial."""
    if search.rungs is not None:
        return sorted({epochs for epochs in search.rungs if epochs < search.budget.epochs})
    train = SearchSpace(search).resolve_settings({}).train
    fractions = search.space.get("train.fraction")
    fraction = min(fractions.values) if fractions else train.fraction
    scheduler = create_scheduler(SearchState(search))
    return scheduler.get_evaluation_epochs(question_count * fraction / train.batch_size)


def _open_existing_run(directory: Directory) -> Run | None:
    if directory.exists(RUN_MANIFEST_FILE):
        return Run(directory.location)
    if entries := directory.list_unexpected_entries(_ALLOWED_ENTRIES):
        raise UserError(
            f"{directory} is not a run, and has other files ({entries[0]}). Give another --out."
        )
    return None


def _resolve_search(
    search: SearchConfig, run: Run | None, preprocessor: Preprocessor
) -> tuple[SearchConfig, dict[str, str]]:
    """Return the search as the run records it, and its inputs' fingerprints."""
    if run:
        search = restore_recorded_paths(restore_demo_vectors(search, run), run, preprocessor)
        search = restore_warm_start(restore_grid_order(search, run), run.manifest.search)
    else:
        search = load_warm_start(search)
    search = resolve_pretrained_settings(search, run.manifest.search.parents if run else {})
    inputs = fingerprint_inputs(search, preprocessor, run)
    if run:
        check_resumable(run, search, inputs)
    return search, inputs


def _create_run(
    directory: Directory, search: SearchConfig, preprocessor: Preprocessor
) -> dict[str, Any]:
    """Store the assets, and return the manifest fields of a new run."""
    asset_keys = prepare_assets(search, preprocessor)
    for message in list_data_warnings(search, asset_keys, preprocessor.cache):
        logger.warning(message)
    for key in set(asset_keys.values()):
        AssetStore(directory).put(preprocessor.cache.get(key))
    return {
        "assets": asset_keys,
        "rungs": compute_rungs(search, len(preprocessor.train_split)),
        "code": compute_source_hash(),
        "versions": list_package_versions(),
        "inputs": {},
    }


def _extend_run(run: Run, search: SearchConfig, preprocessor: Preprocessor) -> dict[str, Any]:
    """Store the assets that are new, missing or corrupt, and return the manifest fields."""
    if run.manifest.code != compute_source_hash():
        logger.warning(
            "bidaf's source code has changed since this run started. Each trial records its own."
        )
    asset_keys = prepare_assets(search, preprocessor, run.manifest.assets)
    for key in set(asset_keys.values()):
        if not run.assets.find(key):
            if not preprocessor.cache.find(key):
                prepare_assets(search, preprocessor)
            run.assets.put(preprocessor.cache.find(key) or run.assets.get(key))
    return dict(run.manifest) | {"assets": asset_keys, "revisions": record_revision(run, search)}


def _write_manifest(search: SearchConfig, directory: Directory, command: str) -> None:
    preprocessor, run = Preprocessor(search.data), _open_existing_run(directory)
    if run and search.warm_start not in ([], run.manifest.search.warm_start):
        logger.warning("warm_start has changed, but it is read only when a run is created.")
    search, inputs = _resolve_search(search, run, preprocessor)
    if run:
        fields = _extend_run(run, search, preprocessor)
    else:
        fields = _create_run(directory, search, preprocessor)
    fields |= {"search": search, "command": command, "plugins": list_plugin_modules()}
    fields["id"] = fields.get("id") or uuid.uuid4().hex
    fields["inputs"] |= inputs  # A run retains the assets of inputs that it no longer reads.
    directory.write_json(RUN_MANIFEST_FILE, RunManifest(**fields).model_dump())


@contextlib.contextmanager
def open_run(search: SearchConfig, directory: Directory, command: str) -> Iterator[RunWriter]:
    """Create or resume the run in `directory`, and yield its writer while holding the lease."""
    # This check precedes the lease, so that a rejected search creates no file.
    _resolve_search(search, _open_existing_run(directory), Preprocessor(search.data))
    lease = Lease(directory)
    try:
        _write_manifest(search, directory, command)
        writer = RunWriter(directory.location, lease, search.keep_weights)
        if writer.keep_weights != search.keep_weights:
            logger.warning(
                f"{writer.keep_weights} trials have weights, which is more than keep_weights="
                f"{search.keep_weights}. That many are retained until you run: "
                f"python -m bidaf.search prune {directory} --keep {search.keep_weights}"
            )
        writer.delete_unreferenced_files()
        yield writer
    finally:
        lease.release()
