"""What a trial takes from the model that it fine-tunes, which `train.init_from` names."""

from collections.abc import Mapping

import numpy as np

from bidaf.data.overlap import get_hashes
from bidaf.data.preprocessing import Preprocessor
from bidaf.data.source_specs import is_trained_source
from bidaf.data.vectors import extend_vectors
from bidaf.data.vocabulary import Vocabulary, WordVectors
from bidaf.inference.model_manifest import EnsembleMember, ModelManifest
from bidaf.log import get_logger
from bidaf.runs.layout import RUN_MANIFEST_FILE
from bidaf.runs.reader import Run
from bidaf.runs.search_config import SearchConfig
from bidaf.search.space import SearchSpace
from bidaf.settings import FlatConfig
from bidaf.storage.assets import Asset, AssetStore, compute_content_hash
from bidaf.storage.directory import Directory
from bidaf.storage.locations import get_base_name

logger = get_logger(__name__)

PRETRAINED_ASSET_PREFIX = "parent of "  # In a run's list of assets, before the model's location.


def list_pretrained_locations(search: SearchConfig) -> list[str]:
    """Return every value that `train.init_from` can take."""
    variants = SearchSpace(search).list_data_variants()
    return sorted(filter(None, {settings.train.init_from for settings in variants}))


def load_pretrained_member(location: str) -> EnsembleMember:
    """Return the member that is fine-tuned: of an ensemble, the best."""
    members = ModelManifest.load(Directory(location)).members
    return max(members, key=lambda member: member.selection_score or member.f1)


def resolve_pretrained_settings(
    search: SearchConfig, recorded_settings: Mapping[str, FlatConfig]
) -> SearchConfig:
    """Return `search` with each pretrained model's settings. Recorded ones need no model."""

    def read_model_settings(location: str) -> FlatConfig:
        settings = load_pretrained_member(location).resolve_settings(Directory(location))
        return {key: value for key, value in settings.items() if key.startswith("model.")}

    settings_by_location = {
        location: recorded_settings.get(location) or read_model_settings(location)
        for location in list_pretrained_locations(search)
    }
    return search.model_copy(update={"parents": settings_by_location})


def _read_training_hashes(directory: Directory, member: EnsembleMember) -> np.ndarray:
    """Return the hashes of the questions that trained the model or run in `directory`."""
    if key := ModelManifest.load(directory).question_hashes:
        return get_hashes(AssetStore(directory).get(key))
    if directory.exists(RUN_MANIFEST_FILE):
        run = Run(directory.location)
        for trial in run.trials:
            if member.weights_file.startswith(f"{trial.directory}/"):
                return run.hash_training_questions(trial)
    return np.zeros(0, "<u8")


def build_pretrained_asset(
    role: str, location: str, search: SearchConfig, preprocessor: Preprocessor
) -> Asset:
    """Return the asset of `role` from the model at `location`, extended by the new words."""
    directory, member = Directory(location), load_pretrained_member(location)
    if role == "parent":
        weights = directory.read_bytes(member.weights_file)
        arrays = {
            "file": np.frombuffer(weights, np.uint8),
            "question_hashes": _read_training_hashes(directory, member),
        }
        return Asset.from_arrays(arrays, hash=compute_content_hash(weights))
    asset = AssetStore(directory).get(member.assets[role])
    if role == "vocabulary":
        return Vocabulary.build_asset(preprocessor.train_split, Vocabulary(asset))
    if role == "subwords":
        return asset
    vectors, source = WordVectors(asset), search.vectors.get(role.removeprefix("vectors."), "")
    if is_trained_source(vectors.source):
        return asset
    if get_base_name(source) != vectors.source:
        logger.warning(
            f"New words get no vector, since {role} is not the model's {vectors.source}."
        )
        return asset
    new_vectors = WordVectors(preprocessor.cache.get(preprocessor.prepare_vectors(source)))
    return extend_vectors(vectors, new_vectors)
