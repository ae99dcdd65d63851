"""A slot for one asyncio task, such as storing a block or a snapshot, that runs while the gate goes on deciding."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class BackgroundTask:
    """Holds at most one task at a time. If the task fails, `finish` raises its exception."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        """Whether a task was started, and `finish` has not yet seen it succeed."""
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
        """Cancel the task, and discard any exception that it has raised."""
        if self._task and not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # asyncio would log it; whoever starts again meets the same fault, if it lasts
