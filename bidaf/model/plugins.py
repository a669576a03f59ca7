"""Lists of the registered plugin components, and of those that a model requires."""

from collections.abc import Mapping
from typing import Any

from bidaf.model.settings import BUILT_IN_CELLS, CELLS, EMBEDDING_REGISTRY


def list_plugin_modules() -> dict[str, str]:
    """Return the module that defines each registered component, such as `embedding shapes`."""
    classes = {
        f"embedding {name}": embedding for name, (_, embedding) in EMBEDDING_REGISTRY.items()
    }
    classes |= {f"cell {name}": cell for name, cell in CELLS.items() if name not in BUILT_IN_CELLS}
    return {
        component: value.partition(":")[0] if isinstance(value, str) else value.__module__
        for component, value in classes.items()
    }


def list_plugin_components(settings: Mapping[str, Any]) -> set[str]:
    """Return the plugin components that a model with these flat settings requires."""
    components = set()
    for key, value in settings.items():
        if key.startswith("model.extra."):
            components.add(f"embedding {key.split('.')[2]}")
        elif key.endswith(".cell") and value not in BUILT_IN_CELLS:
            components.add(f"cell {value}")
    return components
