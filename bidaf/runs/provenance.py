"""What a run records about the code that produced it."""

import functools
import hashlib
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import bidaf

_LIBRARIES = (
    "torch",
    "ray",
    "optuna",
    "spacy",
    "gensim",
    "sentencepiece",
    "pyarrow",
    "numpy",
    "numba",
)


@functools.cache
def compute_source_hash() -> str:
    """Return a hash of the package's Python source."""
    digest = hashlib.sha256()
    for path in sorted(Path(bidaf.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def format_current_time() -> str:
    """Return the time in UTC, as ISO 8601."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def list_package_versions() -> dict[str, str]:
    """Return the versions of bidaf and of the installed libraries that affect results."""
    return {"bidaf": bidaf.__version__} | {n: version(n) for n in _LIBRARIES if find_spec(n)}
