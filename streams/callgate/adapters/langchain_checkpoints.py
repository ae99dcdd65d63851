"""Notes what became of a node's calls in the graph's own checkpoint, because LangGraph reruns a node after a pause.

A note grants nothing. It gives back a result that was already checked, or lets the gate be asked anew.
"""

import asyncio
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolRuntime

from callgate.client.modes import BLOCKING, WaitMode

PAUSED = "paused"  # the tool itself interrupted the graph, and expects to be started again

_CHANNEL = "callgate"


class CheckpointNotes:
    def __init__(self, mode: WaitMode, runtime: ToolRuntime[Any, Any]) -> None:
        self._mode, execution = mode, runtime.execution_info
        saver = runtime.config.get("configurable", {}).get("__pregel_checkpointer")
        self._saver = saver if execution and isinstance(saver, BaseCheckpointSaver) else None
        self.task = execution.task_id if execution else None
        self.durable = self._saver is not None
        if mode is BLOCKING:
            with suppress(RuntimeError):  # an async checkpointer cannot be waited for on its own loop's thread
                asyncio.get_running_loop()
                self._saver = None
        self._config: RunnableConfig = {}
        if execution:
            graph = execution.checkpoint_ns.rpartition("|")[0]
            where = {"thread_id": execution.thread_id, "checkpoint_ns": graph, "checkpoint_id": execution.checkpoint_id}
            self._config = {"configurable": where}

    async def write(self, call: str, note: object) -> None:
        """Store a note under a task that the graph does not have, so that it is never applied to the state."""
        if not (self._saver and call):
            return
        if self._mode is BLOCKING:
            self._saver.put_writes(self._config, [(_CHANNEL, note)], call)
        else:
            await self._saver.aput_writes(self._config, [(_CHANNEL, note)], call)

    async def read(self, call: str) -> Any:
        if not self._saver:
            return None
        saver, config = self._saver, self._config
        saved = saver.get_tuple(config) if self._mode is BLOCKING else await saver.aget_tuple(config)
        writes = (saved and saved.pending_writes) or ()
        return next((note for task, channel, note in writes if (task, channel) == (call, _CHANNEL)), None)
