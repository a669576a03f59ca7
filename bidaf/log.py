"""The library's logger. `logging.getLogger("bidaf")` silences, filters or redirects it."""

import logging
import sys

from bidaf.formatting import replace_control_characters


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which the live progress table redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        print(replace_control_characters(self.format(record)), file=sys.stderr, flush=True)


_ROOT_LOGGER = logging.getLogger("bidaf")
if not _ROOT_LOGGER.handlers:  # The caller may have configured it before this import.
    _ROOT_LOGGER.addHandler(_StderrHandler())
    _ROOT_LOGGER.propagate = False
_ROOT_LOGGER.setLevel(_ROOT_LOGGER.level or logging.INFO)


def get_logger(module_name: str) -> logging.Logger:
    """Return a child of the `bidaf` logger, also for a module of `analysis`."""
    return _ROOT_LOGGER.getChild(module_name.removeprefix("bidaf."))
