"""Copying a trial's stdout and stderr to its run directory."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator

from bidaf.errors import StorageError
from bidaf.storage.directory import Directory

MAX_LOG_BYTES = 200_000
_OMISSION_MARKER = b"[Earlier output is omitted.]\n"
_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2
_POLL_SECONDS = 0.5


def _flush_streams() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()


@contextlib.contextmanager
def _redirect_descriptors(target_descriptor: int) -> Iterator[int]:
    """Redirect stdout and stderr, also of native code and subprocesses. Yield the old stderr."""
    _flush_streams()
    saved = {number: os.dup(number) for number in (_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR)}
    try:
        for number in saved:
            os.dup2(target_descriptor, number)
        # The caller may have replaced Python's streams, and the original stderr is line-buffered.
        with contextlib.redirect_stdout(sys.__stderr__), contextlib.redirect_stderr(sys.__stderr__):
            yield saved[_STDERR_DESCRIPTOR]
    finally:
        with contextlib.suppress(OSError):
            _flush_streams()
        for number, descriptor in saved.items():
            os.dup2(descriptor, number)
            os.close(descriptor)


@contextlib.contextmanager
def _tee_output(consume: Callable[[bytes], None]) -> Iterator[None]:
    """Pass this process's output to `consume` and to stderr, also while the caller hangs.

    It goes through a file, since a full pipe would deadlock native code that holds the GIL.
    """
    is_done = threading.Event()
    with (
        tempfile.TemporaryFile() as file,
        _redirect_descriptors(file.fileno()) as stderr_descriptor,
    ):

        def forward_until_done() -> None:
            offset, is_last = 0, False
            while not is_last:
                is_last = is_done.wait(_POLL_SECONDS)
                size = os.fstat(file.fileno()).st_size
                if content := os.pread(file.fileno(), size - offset, offset):
                    offset += len(content)
                    with contextlib.suppress(OSError):  # Nothing may be reading stderr any more.
                        os.write(stderr_descriptor, content)
                    consume(content)

        thread = threading.Thread(target=forward_until_done, daemon=True)
        thread.start()
        try:
            yield
        finally:
            try:
                _flush_streams()
            finally:
                is_done.set()
                thread.join()


class TrialLog:
    """The file `path`, with the last `MAX_LOG_BYTES` of a trial's output over all its workers."""

    def __init__(self, directory: Directory, path: str) -> None:
        self._directory, self._path = directory, path
        self._unsaved = b""

    def capture_output(self) -> contextlib.AbstractContextManager[None]:
        """Return a context within which this process's output is appended to the log."""
        return _tee_output(self._append)

    def _append(self, content: bytes) -> None:
        self._unsaved = (self._unsaved + content)[-MAX_LOG_BYTES - 1 :]
        with contextlib.suppress(OSError, StorageError):  # The next output retries the write.
            exists = self._directory.exists(self._path)
            log = (self._directory.read_bytes(self._path) if exists else b"") + self._unsaved
            if len(log) > MAX_LOG_BYTES:
                log = _OMISSION_MARKER + log[-MAX_LOG_BYTES:]
            self._directory.write_bytes(self._path, log)
            self._unsaved = b""
