"""Describing and recording a change of a run's `space`."""

import json

from bidaf.log import get_logger
from bidaf.runs.provenance import format_current_time
from bidaf.runs.reader import Run
from bidaf.runs.schema import SpaceRevision
from bidaf.runs.search_config import Distribution, SearchConfig
from bidaf.search.space import SearchSpace

logger = get_logger(__name__)


def format_distribution(distribution: Distribution) -> str:
    """Return `distribution` as a search file would have it."""
    fields = {distribution.kind: distribution.values} | distribution.model_dump(
        include={"log", "when"}, exclude_defaults=True
    )
    return json.dumps(fields, ensure_ascii=False).replace('"', "")


def _describe_values(search: SearchConfig, key: str) -> str:
    if distribution := search.space.get(key):
        return format_distribution(distribution)
    value = SearchSpace(search).resolve_settings({}).flatten_all().get(key, False)
    return f"fixed at {json.dumps(value, ensure_ascii=False)}"


def record_revision(run: Run, search: SearchConfig) -> list[SpaceRevision]:
    """Return the revisions of `run`, with a new one if `search` has another space. Log that."""
    recorded = run.manifest.search
    changes = [
        f"{key}: was {_describe_values(recorded, key)}, is now {_describe_values(search, key)}"
        for key in recorded.space | search.space
        if recorded.space.get(key) != search.space.get(key)
    ]
    if not changes:
        return run.manifest.revisions
    heading = f"The space has changed. The {len(run.trials)} earlier trial(s) stay:"
    logger.info("\n  ".join([heading, *changes]))
    revision = SpaceRevision(
        time=format_current_time(),
        trial_count=len(run.trials),
        changes=changes,
        previous_space=recorded.space,
    )
    return [*run.manifest.revisions, revision]
