"""The prepared data that trials require: its names in a run, and preparing all of it."""

from collections.abc import Mapping

from bidaf.data.diagnostics import find_data_warnings
from bidaf.data.overlap import get_hashes
from bidaf.data.preprocessing import SPLIT_NAMES, Preprocessor
from bidaf.data.split import TokenizedSplit
from bidaf.runs.search_config import SearchConfig
from bidaf.search.pretrained import PRETRAINED_ASSET_PREFIX, build_pretrained_asset
from bidaf.search.reachability import check_reachable
from bidaf.search.space import SearchSpace, to_canonical_json
from bidaf.storage.assets import AssetStore
from bidaf.train.settings import TrialSettings


def get_required_assets(settings: TrialSettings) -> dict[str, str]:
    """Return, by role, the name under which a run lists each asset of a trial."""
    vector_roles = [f"vectors.{name}" for name in settings.model.words.vectors]
    names = {role: role for role in ("vocabulary", *vector_roles)}
    if settings.model.subwords.encoder != "none":
        vocabulary = settings.model.subwords.get_vocabulary_settings().flatten_active()
        names["subwords"] = f"subwords {to_canonical_json(vocabulary)}"
    if location := settings.train.init_from:
        names = {role: f"{role} of {location}" for role in (*names, "parent")}
    return {"train": "train", "dev": "dev", **names}


def get_asset_keys(settings: TrialSettings, keys_by_name: Mapping[str, str]) -> dict[str, str]:
    """Return the content hash of each asset of a trial, by role."""
    return {role: keys_by_name[name] for role, name in get_required_assets(settings).items()}


def open_splits(asset_keys: dict[str, str], store: AssetStore) -> dict[str, TokenizedSplit]:
    """Return the splits among `asset_keys`, by name."""
    names = [name for name in SPLIT_NAMES if name in asset_keys]
    return {name: TokenizedSplit(store.get(asset_keys[name])) for name in names}


def list_data_warnings(
    search: SearchConfig, asset_keys: dict[str, str], store: AssetStore
) -> list[str]:
    """Return a message for each kind of mislabelled, dropped or shared question."""
    pretraining_hashes = {
        name.removeprefix(PRETRAINED_ASSET_PREFIX): get_hashes(store.get(key))
        for name, key in asset_keys.items()
        if name.startswith(PRETRAINED_ASSET_PREFIX)
    }
    window = SearchSpace(search).resolve_settings({}).model.window
    return find_data_warnings(open_splits(asset_keys, store), window, pretraining_hashes)


def _prepare_asset(
    role: str, settings: TrialSettings, search: SearchConfig, preprocessor: Preprocessor
) -> str:
    if location := settings.train.init_from:
        return preprocessor.cache.put(build_pretrained_asset(role, location, search, preprocessor))
    if role == "vocabulary":
        return preprocessor.prepare_vocabulary()
    if role == "subwords":
        return preprocessor.prepare_subwords(settings.model.subwords.get_vocabulary_settings())
    return preprocessor.prepare_vectors(search.vectors[role.removeprefix("vectors.")])


def prepare_assets(
    search: SearchConfig, preprocessor: Preprocessor, existing_keys: dict[str, str] | None = None
) -> dict[str, str]:
    """Prepare all that any trial can require, before one takes a GPU. Returns the keys by name.

    A resumed run passes its assets as `existing_keys`, and those are not prepared again.
    """
    space, keys = SearchSpace(search), dict(existing_keys or {})
    if not keys:
        keys = {n: preprocessor.prepare_split(n) for n in SPLIT_NAMES if getattr(search.data, n)}
        max_answer = space.resolve_settings({}).model.max_answer
        check_reachable(open_splits(keys, preprocessor.cache), max_answer)
    for settings in space.list_valid_data_variants():
        for role, name in get_required_assets(settings).items():
            if name not in keys:
                keys[name] = _prepare_asset(role, settings, search, preprocessor)
    return keys
