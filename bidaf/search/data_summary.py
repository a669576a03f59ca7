"""`prepare`: caching the data of a search, and describing it."""

from typing import Any

import numpy as np

from bidaf.data.diagnostics import compute_split_statistics
from bidaf.data.preprocessing import Preprocessor
from bidaf.data.vectors import compute_vector_coverage
from bidaf.data.vocabulary import Vocabulary, WordVectors
from bidaf.search.config.loader import load_search
from bidaf.search.config.overrides import Overrides
from bidaf.search.inputs import fingerprint_inputs
from bidaf.search.pretrained import resolve_pretrained_settings
from bidaf.search.reachability import compute_reachable_f1
from bidaf.search.required_assets import list_data_warnings, open_splits, prepare_assets
from bidaf.search.space import SearchSpace
from bidaf.storage.locations import PathOrUri


def prepare(file: PathOrUri, overrides: Overrides = (), *, demo: bool = False) -> dict[str, Any]:
    """Download and cache all the data that a search requires.

    Args:
        file: A search file, or the name of a built-in search or preset.
        overrides: `KEY=VALUE` strings, or a mapping from key to value.
        demo: Prepare the synthetic corpus.

    Returns:
        `splits`, with counts for each; `max_answer` in tokens; `best_reachable_dev_f1`; `coverage`
        of training words and tokens, by vector source; `faults`, a list of warnings; the `cache`
        directory; and whether the data is `synthetic`.
    """
    search = resolve_pretrained_settings(load_search(file, overrides, demo=demo), {})
    preprocessor = Preprocessor(search.data)
    fingerprint_inputs(search, preprocessor)
    keys, cache = prepare_assets(search, preprocessor), preprocessor.cache
    splits, model = open_splits(keys, cache), SearchSpace(search).resolve_settings({}).model
    vocabulary_keys = [key for name, key in keys.items() if name.startswith("vocabulary")]
    max_answer = model.max_answer or max(
        Vocabulary(cache.get(k)).max_answer for k in vocabulary_keys
    )
    dev_rows = np.arange(len(splits["dev"]))
    return {
        "synthetic": search.synthetic,
        "splits": {name: compute_split_statistics(s, model.window) for name, s in splits.items()},
        "max_answer": max_answer,
        "best_reachable_dev_f1": compute_reachable_f1(splits["dev"], dev_rows, max_answer),
        "coverage": {
            name: compute_vector_coverage(WordVectors(cache.get(key)), splits["train"])
            for name, key in keys.items()
            if name.startswith("vectors.")
        },
        "faults": list_data_warnings(search, keys, cache),
        "cache": str(cache.path),
    }
