"""Public names that are imported on first use, so that commands start fast."""

import importlib
from collections.abc import Callable
from typing import Any


def make_lazy_getattr(module_by_name: dict[str, str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, given the module that defines each name."""

    def import_name(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(name)
        return getattr(importlib.import_module(module_by_name[name]), name)

    return import_name
