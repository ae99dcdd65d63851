"""The partitions that one role of a worker has been given, each served by a task of its own."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import Generic, Protocol, TypeVar

from callgate.errors import CallgateError, LogUnavailable

_PAUSE_SECONDS = 0.5
_PAUSE_AFTER_BUG_SECONDS = 5

logger = logging.getLogger("callgate.worker")


class PartitionService(Protocol):
    """One role's work on one partition. `run` may be called again after it has raised."""

    @property
    def is_serving(self) -> bool: ...

    async def run(self) -> None:
        """Start from the log, and go on until cancelled."""


S = TypeVar("S", bound=PartitionService)


class Supervisor(Generic[S]):
    """Keeps a service running on each partition that is assigned to one role.

    A service is started again after an unavailable log or an unexpected exception. Any other `CallgateError` needs a
    person, and is passed to `halt`.
    """

    def __init__(self, role: str, make: Callable[[int], S], halt: Callable[[BaseException], None]) -> None:
        self.role, self._make, self._halt = role, make, halt
        self.active: dict[int, S] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._joined = self._closed = False

    @property
    def is_serving(self) -> bool:
        return self._joined and all(service.is_serving for service in self.active.values())

    def assign(self, partitions: Collection[int]) -> None:
        """Start services for the partitions that are new, and cancel those of the partitions that are gone.

        A partition that stays is served right through a rebalance: two writers are safe, but having none stalls
        callers.
        """
        if self._closed:
            return
        if not self._joined or set(partitions) != set(self.active):
            logger.info("%s: partitions %s", self.role, sorted(partitions))
        self._joined = True
        for partition in set(self.active) - set(partitions):
            del self.active[partition]
            self._tasks.pop(partition).cancel()
        for partition in set(partitions) - set(self.active):
            service = self.active[partition] = self._make(partition)
            self._tasks[partition] = asyncio.create_task(self._keep_running(partition, service))

    async def close(self) -> None:
        self._closed, self._joined = True, False
        self.active.clear()
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _keep_running(self, partition: int, service: S) -> None:
        while True:
            try:
                await service.run()
            except LogUnavailable as error:
                logger.warning("%s, partition %d: %s", self.role, partition, error)
                await asyncio.sleep(_PAUSE_SECONDS)
            except CallgateError as error:
                return self._halt(error)
            except Exception:
                # A fault of ours holds up this partition alone, and no record is ever skipped for it.
                logger.exception("%s, partition %d: starting again from the log", self.role, partition)
                await asyncio.sleep(_PAUSE_AFTER_BUG_SECONDS)
