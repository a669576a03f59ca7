"""A directory at a local path or a `pyarrow.fs` URI, whose files are written atomically."""

import contextlib
import json
import os
import posixpath
import stat
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from bidaf.errors import CorruptFileError, StorageError, UserError
from bidaf.storage.locations import PathOrUri, is_uri

TEMP_FILE_SUFFIX = ".partial"
_OBJECT_STORES = {"s3", "gcs", "abfs"}  # An upload is atomic there, and a rename is not.
_RETRY_DELAYS = 0.2, 1.0  # In seconds.
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def split_location(location: PathOrUri) -> tuple["Directory", str]:
    """Return the directory and the name of a file. Symbolic links are resolved."""
    if not is_uri(location):
        path = Path(location).expanduser().resolve()
        return Directory(path.parent), path.name
    base, separator, query = os.fspath(location).partition("?")
    parent, _, name = base.rstrip("/").rpartition("/")
    return Directory(f"{parent}/{separator}{query}"), unquote(name)


def _describe_error(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


class Directory:
    """A local or remote directory. File names are relative to it, with `/` as the separator.

    With `must_exist`, a write fails if the directory no longer exists, instead of recreating it.
    """

    def __init__(self, location: PathOrUri, *, must_exist: bool = False) -> None:
        self.location, self.must_exist = os.fspath(location), must_exist
        if is_uri(self.location):
            if urlsplit(self.location).password:
                raise UserError("Give storage credentials in the environment, not in the URI.")
            try:
                self._files, root = fs.FileSystem.from_uri(self.location)
            except (pa.ArrowException, OSError) as error:
                raise UserError(f"Cannot open {self.location}: {error}") from error
            self._root = root.rstrip("/")
        else:
            self._files = fs.LocalFileSystem()
            self._root = os.path.abspath(os.path.expanduser(self.location))
        self.local = Path(self._root) if self._files.type_name == "local" else None
        self.absolute = self._root if self.local else self.location
        self.name = posixpath.basename(self._root)

    def __str__(self) -> str:
        return self.location

    def _resolve_path(self, name: str) -> str:
        if name.startswith("/") or ".." in name.split("/"):
            raise UserError(f"{self} refers to {name}, which is outside it.")
        return f"{self._root}/{name}".rstrip("/")

    def _read_with_retries[Result](self, name: str, read: Callable[[str], Result]) -> Result:
        """Call `read` with the path of `name`. Raises FileNotFoundError or StorageError."""
        delays = iter(_RETRY_DELAYS)
        while True:
            try:
                return read(self._resolve_path(name))
            except FileNotFoundError:
                raise
            except OSError as error:
                if (delay := next(delays, None)) is None:
                    cause = _describe_error(error)
                    raise StorageError(f"Cannot read {name or '.'} in {self}: {cause}.") from error
                time.sleep(delay)

    def get_info(self, name: str) -> fs.FileInfo:
        """Return the type, size and modification time of `name`."""
        return self._read_with_retries(name, self._files.get_file_info)

    def exists(self, name: str) -> bool:
        """Return True if `name` is an existing file or directory."""
        return bool(self.get_info(name).type != fs.FileType.NotFound)

    def _list_entries(self, subdirectory: str, *, recursive: bool) -> list[fs.FileInfo]:
        def list_path(path: str) -> list[fs.FileInfo]:
            selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
            return list(self._files.get_file_info(selector))

        return self._read_with_retries(subdirectory, list_path)

    def list_file_sizes(self, subdirectory: str = "") -> dict[str, int]:
        """Return the size of each file below `subdirectory`, by its name in this directory."""
        files = self._list_entries(subdirectory, recursive=True)
        return {file.path[len(self._root) + 1 :]: file.size for file in files if file.is_file}

    def list_entries(self, subdirectory: str = "") -> list[str]:
        """Return the sorted base names of the files and directories in `subdirectory`."""
        return sorted(
            entry.base_name for entry in self._list_entries(subdirectory, recursive=False)
        )

    def list_unexpected_entries(self, expected: tuple[str, ...]) -> list[str]:
        """Return the entries other than `expected` and temporary files. Raise if this is a file."""
        if self.local and self.local.is_file():
            raise UserError(f"{self} is a file. Give a directory as --out.")
        return [
            name
            for name in self.list_entries()
            if name not in expected and not name.endswith(TEMP_FILE_SUFFIX)
        ]

    def _read_buffer(self, name: str, open_file: Callable[[str], pa.NativeFile]) -> pa.Buffer:
        def read_path(path: str) -> pa.Buffer:
            with open_file(path) as file:
                return file.read_buffer()

        return self._read_with_retries(name, read_path)

    def read_bytes(self, name: str) -> bytes:
        """Return the file's content."""
        return bytes(self._read_buffer(name, self._files.open_input_file))

    def memory_map(self, name: str) -> pa.Buffer:
        """Return the file's content, memory-mapped if the file is local."""
        return self._read_buffer(name, pa.memory_map if self.local else self._files.open_input_file)

    def parse_file[Result](self, name: str, parse: Callable[[bytes], Result]) -> Result:
        """Return `parse(content)`, which raises ValueError for invalid content.

        An object store truncates the read of a file that is being replaced, so the file is corrupt
        only if two consecutive reads return the same invalid content.
        """
        previous_content = None
        while True:
            content = self.read_bytes(name)
            try:
                return parse(content)
            except ValueError as error:
                if content == previous_content:
                    cause = error.errors()[0]["msg"] if hasattr(error, "errors") else error
                    raise CorruptFileError(f"{name} in {self} is corrupt: {cause}") from error
            previous_content = content

    def read_json(self, name: str) -> Any:
        """Return the parsed content of a JSON file."""
        return self.parse_file(name, json.loads)

    def check_writable(self, name: str) -> int | None:
        """Raise if the file is read-only. Return its permission bits if it is a local file."""
        if not (self.local and os.path.isfile(self._resolve_path(name))):
            return None
        mode = stat.S_IMODE(os.stat(self._resolve_path(name)).st_mode)
        if not (mode & _WRITE_PERMISSIONS and os.access(self._resolve_path(name), os.W_OK)):
            raise StorageError(f"Cannot write {name} in {self}: the file is read-only.")
        return mode

    def _create_parents(self, name: str) -> None:
        if not (self.must_exist and self.local):
            self._files.create_dir(posixpath.dirname(self._resolve_path(name)))
            return
        for parent in reversed(Path(name).parents[:-1]):
            (self.local / parent).mkdir(exist_ok=True)

    def write_bytes(self, name: str, content: bytes | pa.Buffer) -> None:
        """Replace the file atomically. Its permissions are preserved. Raise if it is read-only."""
        path, mode = self._resolve_path(name), self.check_writable(name)
        is_object_store = self._files.type_name in _OBJECT_STORES
        temporary_path = f"{posixpath.dirname(path)}/.{uuid.uuid4().hex}{TEMP_FILE_SUFFIX}"
        write_path = path if is_object_store else temporary_path
        try:
            if not is_object_store:
                self._create_parents(name)
            with self._files.open_output_stream(write_path, compression=None) as file:
                if mode is not None:
                    os.chmod(write_path, mode)
                file.write(content)
            if self.local:
                with open(write_path, "rb") as written_file:
                    os.fsync(written_file.fileno())
            if not is_object_store:
                self._files.move(write_path, path)
        except OSError as error:
            if not is_object_store:
                with contextlib.suppress(OSError):
                    self._files.delete_file(write_path)
            is_missing = self.must_exist and self.local and not self.local.exists()
            cause = "the directory was moved or deleted" if is_missing else _describe_error(error)
            raise StorageError(f"Cannot write {name} in {self}: {cause}.") from error

    def write_json(self, name: str, content: object) -> None:
        """Write `content` as JSON, atomically."""
        self.write_bytes(name, json.dumps(content, indent=1, allow_nan=False).encode())

    def delete_file(self, name: str) -> None:
        """Delete the file if it exists."""
        with contextlib.suppress(FileNotFoundError):
            self._files.delete_file(self._resolve_path(name))


def check_format_version(document: Any, supported: int, description: str) -> None:
    """Raise unless the `format` of `document` is `supported`. `description` names the file."""
    version = document.get("format") if isinstance(document, dict) else None
    if version != supported:
        raise UserError(
            f"{description} has format {version}, and this release reads format {supported}. "
            "If a newer release wrote it, upgrade bidaf."
        )
