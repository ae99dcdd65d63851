"""A cache of the single values that fastavro has encoded or decoded, which later records mostly repeat."""

from collections.abc import Callable
from typing import Any

_MOST = 8192


class BoundedCache(dict[Any, Any]):
    """A dict that computes a missing value, and empties itself when full. It counts items, so keep them small."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __missing__(self, key: Any) -> Any:
        if len(self) > _MOST:
            self.clear()
        found = self[key] = self._find(key)
        return found
