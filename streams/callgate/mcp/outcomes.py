"""Records the outcomes of one MCP client's calls, including those that a server finishes later."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from callgate.client.modes import AWAITING, WaitMode
from callgate.client.started_call import StartedCall
from callgate.errors import CallError, MayHaveRun
from callgate.mcp import jsonrpc
from callgate.mcp.jsonrpc import Message, mapping

_REMEMBERED = 1024

Key = tuple[str, bytes]


async def _report(mode: WaitMode, started: StartedCall, message: Message, *within: str) -> Message:
    """Record the `result` or `error` at this path in the message, and give the message as it may be shown."""
    holder = message.result if within else message.value
    member = "error" if "error" in holder else "result"
    result = holder[member]
    if member == "result" and not isinstance(result, dict):
        started.interrupted()
        raise MayHaveRun
    failed = member == "error" or result.get("isError") not in (None, False)
    masked = await started.report(mode, "failed" if failed else "succeeded", message.part(*within, member))
    return message if masked is None else message.with_part(masked, *within, member)


def as_result(error: CallError) -> dict[str, object]:
    return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def told(request: Message, error: CallError) -> Message:
    """Answer with the error as a tool's own, which a model reads. A request for a task gets a JSON-RPC error."""
    if "task" in request.params and not request.is_stateless:
        return jsonrpc.error(request.id, jsonrpc.INTERNAL_ERROR, str(error))
    kind = {"resultType": "complete"} if request.is_stateless else {}
    return jsonrpc.make(id=request.id, result=as_result(error) | kind)


class Outcomes:
    """Records one client's outcomes. A request for input or a task's handle is none, so its call stays running."""

    def __init__(self) -> None:
        self._paused: OrderedDict[Key, list[StartedCall]] = OrderedDict()
        self._tasks: OrderedDict[str, StartedCall] = OrderedDict()
        self._shown: OrderedDict[str, tuple[str, bytes]] = OrderedDict()
        self._reporting = asyncio.Lock()

    async def first(self, mode: WaitMode, key: Key, started: StartedCall, response: Message) -> Message:
        """Take in the server's response to a call."""
        result = response.result
        kind = result.get("resultType")
        task = result.get("taskId") if kind == "task" else mapping(result.get("task")).get("taskId")
        # A client that knows neither form would show such members to the model unchecked.
        is_interim = not (result.get("content") or result.keys() & {"structuredContent", "result", "error"})
        if is_interim and kind == "input_required":
            self._paused.setdefault(key, []).append(started)
            if len(self._paused) > _REMEMBERED:
                for oldest in self._paused.popitem(last=False)[1]:
                    oldest.interrupted()
        elif is_interim and isinstance(task, str) and task not in self._tasks:
            self._tasks[task] = started
            if len(self._tasks) > _REMEMBERED:
                self._tasks.popitem(last=False)[1].interrupted()
        else:
            return await _report(mode, started, response)
        return response

    def resume(self, key: Key) -> StartedCall | None:
        """The call that a repetition continues. Each request for input is good for one."""
        waiting = self._paused.pop(key, [])
        if waiting[1:]:
            self._paused[key] = waiting[1:]
        return waiting[0] if waiting else None

    async def later(self, request: Message, response: Message) -> Message:
        """Take in the response to a question about a task. No result passes that was not checked."""
        task = str(request.params.get("taskId"))
        is_whole = request.method == "tasks/result"
        holder, within = (response.value, ()) if is_whole else (response.result, ("result",))
        if not holder.keys() & {"result", "error"}:
            if holder.get("status") == "cancelled" and (started := self._tasks.pop(task, None)):
                started.interrupted()
            return response
        member = "error" if "error" in holder else "result"
        async with self._reporting:
            if started := self._tasks.pop(task, None):
                with suppress(CallError):
                    self._remember(
                        task, member, (await _report(AWAITING, started, response, *within)).part(*within, member)
                    )
        if task in self._shown and self._shown[task][0] == member and not holder.keys() >= {"result", "error"}:
            return response.with_part(self._shown[task][1], *within, member)
        if member == "error":
            code = mapping(holder["error"]).get("code")
            text = "the task has no result that can be given"
            return jsonrpc.error(request.id, code if type(code) is int else jsonrpc.INVALID_PARAMS, text)
        return response.with_part(as_result(MayHaveRun()), *within, member)

    def _remember(self, task: str, member: str, shown: bytes) -> None:
        self._shown[task] = member, shown
        while len(self._shown) > _REMEMBERED or sum(len(raw) for _, raw in self._shown.values()) > jsonrpc.MAX_MESSAGE:
            self._shown.popitem(last=False)

    def close(self) -> None:
        for started in [*self._tasks.values(), *(each for paused in self._paused.values() for each in paused)]:
            started.interrupted()
        self._tasks.clear()
        self._paused.clear()
