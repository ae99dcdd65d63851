"""Work that goes on beside the gate's deciding."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class BackgroundTask:
    """At most one task at a time. Its fault is raised by `finish`."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        """It was started, and `finish` has not yet seen it succeed."""
        return self._task is not None

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        assert self._task is None
        self._task = asyncio.create_task(work)

    async def finish(self) -> None:
        if self._task:
            await self._task
            self._task = None

    def abandon(self) -> None:
        if self._task and not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # asyncio would log it; whoever starts again meets the same fault, if it lasts
