"""Data and settings for benchmarks."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from bidaf.data.dummy import build_dummy_embedding_assets, generate_dummy_questions
from bidaf.data.readers import read_questions
from bidaf.data.split import TokenizedSplit
from bidaf.runs.search_config import SearchConfig
from bidaf.search.config.loader import load_search
from bidaf.search.required_assets import get_required_assets, prepare_assets
from bidaf.search.space import SearchSpace
from bidaf.storage.assets import Asset, compute_content_hash
from bidaf.storage.cache import AssetCache
from bidaf.train.settings import TrialSettings

if TYPE_CHECKING:
    from bidaf.data.preprocessing import Preprocessor

_DUMMY_QUESTION_COUNT, _DEV_QUESTION_COUNT, _VECTOR_DIM = 20_000, 1000, 300
_VECTOR_NAMES = "glove", "word2vec"


def load_preset_settings(name: str) -> TrialSettings:
    """Return the settings of the preset `name`."""
    return SearchSpace(load_search(name)).resolve_settings({})


def prepare_trial_assets(
    search: SearchConfig, settings: TrialSettings, preprocessor: "Preprocessor"
) -> dict[str, Asset]:
    """Preprocess the data of `search`, and return the assets of a trial by role."""
    keys = prepare_assets(search, preprocessor)
    return {
        role: preprocessor.cache.get(keys[asset_name])
        for role, asset_name in get_required_assets(settings).items()
    }


def prepare_benchmark_assets(
    train_file: str | None, dev_file: str | None = None
) -> dict[str, Asset]:
    """Return assets by role, with random vectors. Cached ones load without spaCy or gensim."""
    cache = AssetCache()

    def load_split(source: str | None, max_questions: int | None = None) -> Asset:
        def tokenize_source() -> Asset:
            from bidaf.data.tokenization import tokenize_questions

            questions = (
                read_questions(source, labelled=True)
                if source
                else generate_dummy_questions(_DUMMY_QUESTION_COUNT)
            )
            return tokenize_questions(questions[:max_questions], "en")

        file_hash = source and cache.compute_file_hash(str(Path(source).resolve()))
        return cache.get(
            cache.get_or_create(["benchmark", file_hash, max_questions], tokenize_source)
        )

    assets = {
        "train": load_split(train_file),
        "dev": load_split(dev_file) if dev_file else load_split(train_file, _DEV_QUESTION_COUNT),
    }
    build_embedding_assets = functools.cache(
        lambda: build_dummy_embedding_assets(
            TokenizedSplit(assets["train"]), _VECTOR_NAMES, _VECTOR_DIM
        )
    )

    def load_embedding_asset(role: str) -> Asset:
        """Return the asset memory-mapped, as in a real trial, so it is not private memory."""
        cache_key = ["benchmark", role, compute_content_hash(assets["train"].buffer)]
        return cache.get(cache.get_or_create(cache_key, lambda: build_embedding_assets()[role]))

    roles = "vocabulary", "subwords", *(f"vectors.{name}" for name in _VECTOR_NAMES)
    return assets | {role: load_embedding_asset(role) for role in roles}
