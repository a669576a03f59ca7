"""Process-wide memory settings for training and inference."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Parameters of mallopt, from glibc's malloc.h.


def configure_allocator() -> None:
    """Set the process's allocator and kernel cache limits. Call before the first matmul."""
    # oneDNN caches about 1 MB per matmul shape, and torch has a second cache of these entries.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "192")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    # Otherwise glibc returns the activations' pages to the operating system after every step.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_MAX, 0)
