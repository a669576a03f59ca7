"""Asking an autoscaler for nodes, with placement groups that no present node can satisfy.

`ray.autoscaler.sdk.request_resources` does not suit a search. Autoscaler v2 grants nothing of a
request that exceeds the cluster's maximum, a request replaces that of any other job, and it
outlives a killed driver. A placement group is granted by itself, and ends with its driver.
"""

import time
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group

from bidaf.search.executors.ray.nodes import NODE_ID_LABEL

Bundle = dict[str, float]

_DELAY_SECONDS = 3.0  # Ray's count of free resources lags, so a shorter shortage may not be real.
_MAX_GROUP_COUNT = 100  # The rest are requested as these are granted.


class DriverNodeReservation:
    """Keeps the driver's node from counting as idle, since Ray ends an idle node as it drains."""

    def __init__(self) -> None:
        selector = {NODE_ID_LABEL: ray.get_runtime_context().get_node_id()}
        self._group = placement_group([{"memory": 1}], bundle_label_selector=[selector])

    def close(self) -> None:
        """Release the node."""
        remove_placement_group(self._group)


class ScaleUpRequest:
    """A number of equal bundles that the cluster lacks."""

    def __init__(self) -> None:
        self._groups: list[Any] = []
        self._specification: tuple[Bundle, list[str]] | None = None
        self._shortage_time = time.monotonic()  # When the present shortage began.

    def _truncate(self, count: int) -> None:
        while len(self._groups) > count:
            remove_placement_group(self._groups.pop())

    def update(self, bundle: Bundle, count: int, present_node_ids: list[str]) -> None:
        """Request `count` times `bundle` on new nodes, in place of the previous request."""
        count = max(0, min(count, _MAX_GROUP_COUNT))
        if not count or self._specification != (bundle, present_node_ids):
            self._specification, self._shortage_time = (bundle, present_node_ids), time.monotonic()
            count = 0
        self._truncate(count)
        selector = {NODE_ID_LABEL: f"!in({','.join(present_node_ids)})"} if present_node_ids else {}
        if time.monotonic() - self._shortage_time > _DELAY_SECONDS:
            while len(self._groups) < count:
                self._groups.append(placement_group([bundle], bundle_label_selector=[selector]))

    def close(self) -> None:
        """Withdraw the request."""
        self._truncate(0)
