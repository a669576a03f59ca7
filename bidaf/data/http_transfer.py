"""Fetching one URL into a file, with retries that continue where the last attempt ended."""

import io
from pathlib import Path

import requests
import smart_open.http
import tenacity
import urllib3
from tqdm import tqdm

from bidaf.errors import StorageError
from bidaf.log import get_logger

logger = get_logger(__name__)

TRANSFER_ERRORS = OSError, urllib3.exceptions.HTTPError  # Those of requests are OSErrors.
RETRY_DELAY_SECONDS = 1.0  # It doubles with each attempt that makes no progress.
_MAX_ATTEMPTS_WITHOUT_PROGRESS = 4
_TIMEOUT_SECONDS = 30.0
_CHUNK_BYTES = 2**16


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in (408, 429) or error.response.status_code >= 500
    return isinstance(error, TRANSFER_ERRORS)


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _write_chunk(path: Path, chunk: bytes, mode: str = "ab") -> None:
    try:
        with path.open(mode) as file:
            file.write(chunk)
    except OSError as error:  # No retry corrects a full disk.
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error


def _append_remainder(url: str, path: Path) -> None:
    with smart_open.http.open(url, "rb", timeout=_TIMEOUT_SECONDS) as remote:
        size = getattr(remote, "content_length", -1)
        with tqdm(
            total=size if size >= 0 else None,
            initial=remote.seek(_get_size(path)) if _get_size(path) else 0,
            unit="B",
            unit_scale=True,
            leave=False,
            disable=None,  # Unless stderr is a terminal.
        ) as progress:
            _write_chunk(path, b"")
            while chunk := remote.read(_CHUNK_BYTES):
                _write_chunk(path, chunk)
                progress.update(len(chunk))


def _transfer(url: str, path: Path) -> None:
    try:
        _append_remainder(url, path)
    except io.UnsupportedOperation:  # The server does not serve ranges.
        _write_chunk(path, b"", "wb")
        _append_remainder(url, path)


def fetch_url(url: str, path: Path) -> None:
    """Complete `path`, which may have the first bytes of `url`. Raises one of `TRANSFER_ERRORS`."""
    max_size, failure_count = _get_size(path), 0

    def count_failure(state: tenacity.RetryCallState) -> None:
        nonlocal max_size, failure_count
        failure_count = 1 if _get_size(path) > max_size else failure_count + 1
        max_size = max(max_size, _get_size(path))

    tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        after=count_failure,
        stop=lambda _: failure_count >= _MAX_ATTEMPTS_WITHOUT_PROGRESS,
        wait=lambda _: RETRY_DELAY_SECONDS * 2 ** (failure_count - 1),
        before_sleep=lambda _: logger.info(f"Retrying {url} from byte {_get_size(path):,}"),
        reraise=True,
    )(_transfer, url, path)
