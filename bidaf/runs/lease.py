"""One writer for a run: a file lock on this host's disks, and an expiring lease between hosts."""

import os
import socket
import threading
import time
import uuid
from typing import Any

from pydantic import BaseModel

from bidaf.errors import CorruptFileError, StorageError, UserError
from bidaf.log import get_logger
from bidaf.runs.layout import LEASE_FILE, LOCK_FILE
from bidaf.storage.directory import Directory

logger = get_logger(__name__)

RENEWAL_INTERVAL_SECONDS, LEASE_TIMEOUT_SECONDS = 4.0, 30.0
_CLOCK_SKEW_SECONDS = 300.0
_held_leases: set["Lease"] = set()


class _Holder(BaseModel):
    token: str
    host: str
    pid: int
    time: float


def _read_holder(directory: Directory) -> _Holder | None:
    """A lease that cannot be parsed counts as held, by an unknown writer with no token."""
    try:
        return directory.parse_file(LEASE_FILE, _Holder.model_validate_json)
    except FileNotFoundError:
        return None
    except CorruptFileError:
        modified = (directory.get_info(LEASE_FILE).mtime_ns or 0) / 1e9
        return _Holder(token="", host="an unknown host", pid=0, time=modified)


def _is_dead_local_process(holder: _Holder) -> bool:
    import psutil

    return holder.host == socket.gethostname() and not psutil.pid_exists(holder.pid)


def is_lease_held(directory: Directory) -> bool:
    """Return True if a live process is writing `directory`."""
    holder = _read_holder(directory)
    return bool(
        holder
        and time.time() - holder.time < LEASE_TIMEOUT_SECONDS
        and not _is_dead_local_process(holder)
    )


def release_held_leases() -> None:
    """Release every lease of this process, before it exits without unwinding its stack."""
    for lease in list(_held_leases):
        lease.release()


class Lease:
    """Acquired by its constructor, and renewed by a thread until `release`."""

    def __init__(self, directory: Directory) -> None:
        self._directory, self._token = directory, uuid.uuid4().hex
        self._released = threading.Event()
        self._lock: Any = None
        self._is_lost = False
        try:
            self._acquire_lock()
            self._wait_for_expiry()
            self._write_holder()
            directory.must_exist = True
            if not directory.local:  # Of two that start together, the later write wins.
                time.sleep(1)
                self._renew()
                self.check_ownership()
        except BaseException:
            self._release_lock()
            raise
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)
        self._renewal_thread.start()
        _held_leases.add(self)

    def _make_busy_error(self) -> UserError:
        holder = _read_holder(self._directory)
        writer = f"process {holder.pid} on {holder.host}" if holder else "another process"
        return UserError(
            f"{self._directory} is being written by {writer}. Stop it, or give another --out."
        )

    def _acquire_lock(self) -> None:
        from filelock import FileLock, Timeout

        if self._directory.local:
            try:
                self._lock = FileLock(self._directory.local / LOCK_FILE, timeout=0)
                self._lock.acquire()
            except Timeout:
                raise self._make_busy_error() from None
            except OSError as error:
                raise StorageError(
                    f"Cannot write in {self._directory}: {error.strerror}."
                ) from error

    def _release_lock(self) -> None:
        if self._lock:
            self._lock.release()

    def _wait_for_expiry(self) -> None:
        """Raise if the holder renews its lease. Watching for that needs no synchronized clocks."""
        holder = _read_holder(self._directory)
        if not holder or time.time() - holder.time > LEASE_TIMEOUT_SECONDS + _CLOCK_SKEW_SECONDS:
            return
        if (self._lock and holder.host == socket.gethostname()) or _is_dead_local_process(holder):
            return
        logger.info(
            f"Waiting up to {LEASE_TIMEOUT_SECONDS:.0f} s for the lease held by {holder.host} "
            f"(pid {holder.pid}) to expire."
        )
        deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
        while time.monotonic() < deadline and (current := _read_holder(self._directory)):
            if current != holder:
                raise self._make_busy_error()
            time.sleep(RENEWAL_INTERVAL_SECONDS / 8)

    def _write_holder(self) -> None:
        holder = {"token": self._token, "host": socket.gethostname(), "pid": os.getpid()}
        self._directory.write_json(LEASE_FILE, holder | {"time": time.time()})
        self._renewal_time = time.monotonic()

    def _renew(self) -> None:
        try:
            holder = _read_holder(self._directory)
            self._is_lost |= holder is not None and holder.token not in ("", self._token)
            if not self._is_lost:
                self._write_holder()
        except (OSError, StorageError):
            pass  # The writer gets the same error, and reports it.

    def _renew_until_released(self) -> None:
        while not self._released.wait(RENEWAL_INTERVAL_SECONDS):
            self._renew()

    def check_ownership(self) -> None:
        """Raise if another writer has taken over, as it may while this one is suspended."""
        if time.monotonic() - self._renewal_time > LEASE_TIMEOUT_SECONDS / 2:
            self._renew()
        if self._is_lost:
            raise self._make_busy_error()

    def release(self) -> None:
        """Delete the lease, unless another writer has taken it over."""
        _held_leases.discard(self)
        self._released.set()
        self._renewal_thread.join()
        holder = _read_holder(self._directory)
        if holder and holder.token == self._token:
            self._directory.delete_file(LEASE_FILE)
        self._release_lock()
