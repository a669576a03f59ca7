"""Stopping a search on Ctrl-C or SIGTERM."""

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Iterator

from bidaf.runs.lease import release_held_leases
from bidaf.search.controller import SearchController

# Slurm and Kubernetes send SIGKILL 30 s after SIGTERM, by default.
SAVE_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS = 20.0, 4.0
_STDERR_DESCRIPTOR = 2
_INTERRUPTED_EXIT_CODE = 130


def _write_message(text: str) -> None:
    with contextlib.suppress(OSError):  # The logger is not reentrant.
        os.write(_STDERR_DESCRIPTOR, f"{text}\n".encode())


class _TerminationDeadline:
    """Ends the search before SIGKILL does, also if a trial is busy or Ray no longer answers."""

    def __init__(self, controller: SearchController) -> None:
        self.has_expired = False
        self._controller = controller
        self._start_signals: queue.SimpleQueue[None] = queue.SimpleQueue()  # `put` is reentrant.
        self._cancelled = threading.Event()
        threading.Thread(target=self._enforce, daemon=True).start()

    def start(self) -> None:
        """Start the countdown, unless it has started. Safe in a signal handler."""
        self._start_signals.put(None)

    def close(self) -> None:
        """Cancel the countdown."""
        self._cancelled.set()
        self.start()

    def _enforce(self) -> None:
        self._start_signals.get()
        if self._cancelled.wait(SAVE_TIMEOUT_SECONDS):
            return
        self.has_expired = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        if self._cancelled.wait(EXIT_TIMEOUT_SECONDS):
            return
        try:  # The main thread is in a native call that does not return.
            _write_message("Stopped. The same command resumes from here.")
            self._controller.close()
        finally:
            with contextlib.suppress(Exception):
                release_held_leases()
            os._exit(_INTERRUPTED_EXIT_CODE)


@contextlib.contextmanager
def handle_stop_signals(controller: SearchController) -> Iterator[None]:
    """The first signal lets running trials save their state. Ctrl-C then raises KeyboardInterrupt.

    SIGTERM allows `SAVE_TIMEOUT_SECONDS`. A repeated one changes nothing, since a batch script may
    forward the signal that its scheduler has also sent.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline = _TerminationDeadline(controller)

    def handle_signal(signal_number: int, frame: object) -> None:
        if signal_number == signal.SIGTERM:
            deadline.start()
        elif controller.is_interrupted:
            raise KeyboardInterrupt
        if not controller.is_interrupted:
            controller.interrupt()
            _write_message("Stopping: the running trials save their progress.")

    signal_numbers = signal.SIGINT, signal.SIGTERM
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield
    except KeyboardInterrupt:
        if not deadline.has_expired:
            raise
        _write_message(f"Trials that did not stop in {SAVE_TIMEOUT_SECONDS:g} s were ended.")
    finally:
        deadline.close()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
