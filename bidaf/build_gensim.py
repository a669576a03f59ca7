"""python -m bidaf.build_gensim: builds gensim into this environment. It needs a C++ compiler.

gensim has no wheel for Python 3.14, and pip cannot build its source, which ships C files from an
old Cython. Without those files, gensim's own build makes them afresh.
"""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bidaf.errors import UserError

_RELEASE = "gensim==4.4.0"


def require_gensim() -> None:
    if not find_spec("gensim"):
        raise UserError(
            "Training vectors and reading fastText's .bin files need gensim. Build it with "
            "`python -m bidaf.build_gensim`, or install conda-forge's build."
        )


def _pip(*words: str | Path) -> None:
    if status := subprocess.call([sys.executable, "-m", "pip", "--quiet", *words]):
        sys.exit(status)


def main() -> None:
    if find_spec("gensim"):
        return
    with tempfile.TemporaryDirectory() as scratch:
        _pip("download", "--no-deps", "--no-binary=gensim", "--dest", scratch, _RELEASE)
        (packed,) = Path(scratch).iterdir()
        with tarfile.open(packed) as archive:
            archive.extractall(scratch)
        source = Path(scratch, packed.name.removesuffix(".tar.gz"))
        for generated in [*source.rglob("*.c"), *source.rglob("*.cpp")]:
            generated.unlink()
        # The release lacks this file. gensim imports it, and uses it only for Levenshtein search.
        (source / "gensim/similarities/fastss.pyx").write_text("FastSS = editdist = None\n")
        _pip("install", source)


if __name__ == "__main__":
    main()
