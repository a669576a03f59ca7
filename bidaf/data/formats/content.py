"""The content of an input file: decompression, and the size limit."""

import contextlib
import io
import itertools
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from bidaf.errors import UserError, format_first_items
from bidaf.storage.directory import split_location
from bidaf.storage.locations import PathOrUri, get_base_name, is_uri
from bidaf.storage.outputs import get_codec

MAX_SOURCE_BYTES = 2_000_000_000
BUFFER_BYTES = 1 << 20
READ_ERRORS = OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError
_ZIP_MAGIC = b"PK\x03\x04"
_HINT_BY_UNSUPPORTED_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "Save it as CSV in UTF-8"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it"),
}


class SizeLimit:
    """The limit on the unpacked size of a source, which all of its files share."""

    def __init__(self, source: PathOrUri) -> None:
        self._source = source
        self._finished_bytes = self._file_bytes = 0

    def check_file(self, sizes: Iterable[int]) -> int:
        """Return the sum of `sizes`, the parts of the current file. Raise once it is too large."""
        total = 0
        for total in itertools.accumulate(sizes):
            self._file_bytes = max(self._file_bytes, total)
            if self._finished_bytes + total > MAX_SOURCE_BYTES:
                raise UserError(
                    f"{self._source} exceeds {MAX_SOURCE_BYTES / 1e9:g} GB unpacked, the limit "
                    "for one file or set of shards."
                )
        return total

    def finish_file(self) -> None:
        """Deduct the largest measured size of the current file from the limit."""
        self._finished_bytes += self._file_bytes
        self._file_bytes = 0


def _get_last_suffix(location: PathOrUri) -> str:
    return PurePosixPath(get_base_name(location)).suffix.lower()


def is_compressed(location: PathOrUri) -> bool:
    """Return True if the file name implies compression."""
    return bool(get_codec(location)) or _get_last_suffix(location) in (".zip", ".xz")


def get_content_suffix(location: PathOrUri) -> str:
    """Return the lower-case suffix before any compression suffix: `.csv` for `A.CSV.zip`."""
    name = PurePosixPath(get_base_name(location))
    return (PurePosixPath(name.stem) if is_compressed(location) else name).suffix.lower()


def _open_only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name
    ]
    if len(names) != 1:
        raise ValueError(
            f"a zip archive must contain one file; got {len(names)}: {format_first_items(names)}"
        )
    try:
        with archive.open(names[0]) as member:
            is_nested = member.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    except RuntimeError as error:  # Encryption, or an unsupported compression method.
        raise ValueError(f"{error}. Unpack it") from error
    if is_nested:
        raise ValueError(f"it contains another zip archive, {names[0]}. Unpack it")
    return archive.open(names[0])


@contextlib.contextmanager
def open_decompressed(
    location: PathOrUri, content: pa.Buffer | None = None
) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a stream of the unpacked local file or `content`, and the suffix of its format.

    Opening and reading raise one of `READ_ERRORS`.
    """
    with contextlib.ExitStack() as stack:
        name = os.fspath(location)
        stream: Any = stack.enter_context(
            pa.OSFile(os.path.expanduser(name)) if content is None else pa.BufferReader(content)
        )
        if _get_last_suffix(name) == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(io.BufferedReader(stream)))
            stream = stack.enter_context(_open_only_member(archive))
            name = stream.name
        if hint := _HINT_BY_UNSUPPORTED_SUFFIX.get(suffix := get_content_suffix(name)):
            raise ValueError(f"{suffix} files are not supported. {hint}")
        if codec := get_codec(name):
            stream = stack.enter_context(pa.input_stream(stream, codec))
        elif _get_last_suffix(name) == ".xz":
            stream = stack.enter_context(lzma.open(stream))
        yield stack.enter_context(io.BufferedReader(stream, BUFFER_BYTES)), suffix


def read_decompressed(location: PathOrUri, size_limit: SizeLimit) -> tuple[bytes, str]:
    """Return the unpacked content of a file, and the suffix of its format."""
    try:
        remote_content = None
        if is_uri(location):
            directory, name = split_location(location)
            size_limit.check_file([directory.get_info(name).size or 0])
            remote_content = directory.memory_map(name)
        else:
            size_limit.check_file([os.stat(os.path.expanduser(location)).st_size])
        # The first pass only counts, so that a file over the limit is never in memory.
        with open_decompressed(location, remote_content) as (stream, _):
            sizes = map(len, iter(lambda: stream.read(BUFFER_BYTES), b""))
            size = size_limit.check_file(sizes)
        with open_decompressed(location, remote_content) as (stream, suffix):
            return stream.read(size), suffix
    except FileNotFoundError as error:
        raise UserError(f"{location}: no such file.") from error
    except READ_ERRORS as error:
        raise UserError(f"Cannot read {location}: {error}.") from error
