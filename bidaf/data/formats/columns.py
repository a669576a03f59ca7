"""Column names, as tools and people spell them."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

ID_NAMES = "id", "qid", "question_id", "qas_id"


@functools.lru_cache(1024)
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, with underscores: `answer_start` for `Answer Start`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


class RequiredColumns(NamedTuple):
    """The columns by which a table is recognized."""

    name_groups: tuple[tuple[str, ...], ...]  # The accepted names of each column.

    def __str__(self) -> str:
        return " and ".join(names[0] for names in self.name_groups)

    def are_among(self, names: Iterable[str]) -> bool:
        """Return True if `names` has one name of each group."""
        normalized_names = set(map(normalize_column_name, names))
        return not any(map(normalized_names.isdisjoint, self.name_groups))


def find_column(names: Collection[str], accepted_names: Iterable[str]) -> str | None:
    """Return the first of `accepted_names` that is among `names`."""
    return next(filter(names.__contains__, accepted_names), None)
