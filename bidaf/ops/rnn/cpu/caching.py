"""On-disk caching of the compiled kernels, keyed on the source of this whole package."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any


def _hash_package_source() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


_SOURCE_HASH = _hash_package_source()


def enable_disk_cache(kernel: Any) -> Any:
    """Cache the machine code of `kernel`, an `njit` function, until any file here changes.

    Numba invalidates an entry only if the file that defines the kernel changes, although the
    machine code includes the functions that the kernel calls. Numba names the cache files after
    `__qualname__`, so a hash in that name makes the other files part of the key.
    """
    kernel.py_func.__qualname__ += f"_{_SOURCE_HASH}"
    with contextlib.suppress(RuntimeError):  # With no writable directory, each process compiles.
        kernel.enable_caching()
    return kernel
