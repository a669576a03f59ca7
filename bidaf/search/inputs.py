"""The files and named sources that a search reads, and their fingerprints."""

from bidaf.data.preprocessing import (
    SPLIT_NAMES,
    Preprocessor,
    check_question_source,
    resolve_input_file,
)
from bidaf.data.vectors import check_gensim_available
from bidaf.errors import UserError
from bidaf.runs.reader import Run
from bidaf.runs.search_config import SearchConfig
from bidaf.search.space import SearchSpace

SUBWORD_INPUT_PREFIX = "subwords "


def list_input_sources(search: SearchConfig) -> dict[str, str]:
    """Return each source that the search reads, by its key in `RunManifest.inputs`."""
    sources = {f"data.{name}": getattr(search.data, name) for name in SPLIT_NAMES}
    for settings in SearchSpace(search).list_valid_data_variants():
        if not settings.train.init_from:
            model, subwords = settings.model, settings.model.subwords.flatten_active()
            sources |= {f"vectors.{name}": search.vectors[name] for name in model.words.vectors}
            for source in filter(None, map(subwords.get, ("file", "pretrained"))):
                sources[SUBWORD_INPUT_PREFIX + source] = source
    return {key: source for key, source in sources.items() if isinstance(source, str)}


def check_inputs(sources: dict[str, str]) -> None:
    """Raise UserError if a source's file is missing, or if it needs gensim and that is absent."""
    for key, source in sources.items():
        check_source = check_question_source if key.startswith("data.") else resolve_input_file
        try:
            check_source(source)
        except UserError as error:
            raise UserError(f"{key}: {error}") from error
    check_gensim_available(s for key, s in sources.items() if not key.startswith("data."))


def fingerprint_inputs(
    search: SearchConfig, preprocessor: Preprocessor, run: Run | None = None
) -> dict[str, str]:
    """Check the inputs before any is read or downloaded, and return their fingerprints.

    An input that `run` has recorded may be gone, since the run has its assets.
    """
    sources, fingerprints = list_input_sources(search), {}
    recorded_sources = list_input_sources(run.manifest.search) if run else {}
    check_inputs({k: source for k, source in sources.items() if recorded_sources.get(k) != source})
    for key, source in sources.items():
        try:
            fingerprints[key] = preprocessor.fingerprint_source(source)
        except UserError:
            if not run:
                raise
            fingerprints[key] = run.manifest.inputs[key]
    return fingerprints


def check_inputs_unchanged(search: SearchConfig, preprocessor: Preprocessor, run: Run) -> None:
    """Raise UserError if a file that both `search` and `run` name has other content now."""
    sources, recorded_sources = map(list_input_sources, (search, run.manifest.search))
    for key, fingerprint in fingerprint_inputs(search, preprocessor, run).items():
        if recorded_sources.get(key) == sources[key] and fingerprint != run.manifest.inputs[key]:
            raise UserError(
                f"{key}: the content of {sources[key]} has changed since {run.directory} read it."
            )
