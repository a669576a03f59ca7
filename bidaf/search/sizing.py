"""The size of each trial's model, which is known before the trial gets a worker."""

import functools
from collections.abc import Mapping

from bidaf.data.vocabulary import EmbeddingResources
from bidaf.log import get_logger
from bidaf.model.size import ModelSize, compute_model_size
from bidaf.runs.reader import Run
from bidaf.search.required_assets import get_asset_keys
from bidaf.storage.cache import AssetCache
from bidaf.train.settings import TrialSettings

logger = get_logger(__name__)

_NON_EMBEDDING_ROLES = "train", "dev", "parent"


class ModelSizer:
    """Computes model sizes from the vocabularies and vectors of `run`, and reads each once."""

    def __init__(self, run: Run) -> None:
        self._run, self._has_warned = run, False
        self._fetch_asset = functools.cache(lambda key: AssetCache().fetch_asset(key, run.assets))
        self._get_resources = functools.cache(self._load_resources)

    def _load_resources(self, keys: frozenset[tuple[str, str]]) -> EmbeddingResources:
        return EmbeddingResources.from_assets(
            {role: self._fetch_asset(key) for role, key in keys if role not in _NON_EMBEDDING_ROLES}
        )

    def compute_size(
        self, settings: TrialSettings, asset_keys: Mapping[str, str] | None = None
    ) -> ModelSize | None:
        """Return the size, or None if a plugin raises. `asset_keys` defaults to the run's."""
        asset_keys = asset_keys or get_asset_keys(settings, self._run.manifest.assets)
        resources = self._get_resources(frozenset(asset_keys.items()))
        try:
            return compute_model_size(settings.model, resources)
        except Exception as error:
            # A faulty plugin must fail its own trials, with their traceback, and not the search.
            if not settings.model.has_plugins:
                raise
            if not self._has_warned:
                logger.warning(f"A model's size is unknown, because a plugin raised {error!r}.")
            self._has_warned = True
            return None
