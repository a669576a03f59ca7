"""This machine's cache of prepared assets."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from bidaf.errors import UserError
from bidaf.storage.assets import Asset, AssetStore, compute_content_hash
from bidaf.storage.directory import Directory

CACHE_ENV_VAR = "BIDAF_CACHE"
_CACHE_VERSION = 3  # Increment when preprocessing changes its output for the same input.


def get_cache_directory() -> Path:
    """Return the directory that BIDAF_CACHE names, or the user's default cache directory."""
    override = os.environ.get(CACHE_ENV_VAR)
    return (
        Path(override).expanduser().resolve() if override else platformdirs.user_cache_path("bidaf")
    )


class AssetCache(AssetStore):
    """The local asset cache. Processes memory-map its files, and so share one copy in memory."""

    def __init__(self) -> None:
        self.path = get_cache_directory()
        super().__init__(Directory(self.path))

    def _create_lock(self, name: str) -> Any:
        from filelock import FileLock

        return FileLock(self.path / "locks" / name)

    def get_or_create(self, cache_key: object, build: Callable[[], Asset]) -> str:
        """Return the asset key for `cache_key`. Call `build` unless a valid asset is cached."""
        name = compute_content_hash(
            json.dumps([_CACHE_VERSION, cache_key], sort_keys=True).encode()
        )
        with self._create_lock(name):
            if self.directory.exists(f"recipes/{name}"):
                key = self.directory.read_bytes(f"recipes/{name}").hex()
                if len(key) == len(name) and self.find(key):
                    return key
            key = self.put(build())
            self.directory.write_bytes(f"recipes/{name}", bytes.fromhex(key))
            return key

    def fetch_asset(self, key: str, origin: AssetStore) -> Asset:
        """Return the asset `key` of `origin`, which is copied into the cache on first use."""
        if len(key) != 32 or not key.isalnum():
            raise UserError(f"{origin.directory} names an asset {key!r}, which is not a hash.")
        with self._create_lock(key):
            return self.find(key) or self.get(self.put(origin.get(key)))

    def compute_file_hash(self, path: str) -> str:
        """Return a file's SHA-256, which is cached until its size or timestamps change."""

        def hash_file() -> Asset:
            with open(path, "rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return Asset.from_arrays({"none": np.zeros(1)}, sha256=sha256)

        stat = os.stat(path)
        cache_key = ["fingerprint", path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return str(self.get(self.get_or_create(cache_key, hash_file)).meta["sha256"])
