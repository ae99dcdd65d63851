"""fastavro's answers for single values, kept for the next record that needs them."""

from collections.abc import Callable
from typing import Any

_MOST = 8192


class BoundedCache(dict[Any, Any]):
    """For small values only: it is bounded by their number."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __missing__(self, key: Any) -> Any:
        if len(self) > _MOST:
            self.clear()
        found = self[key] = self._find(key)
        return found
