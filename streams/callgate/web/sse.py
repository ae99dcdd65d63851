"""Server-sent events. Each stream reads the index at its own pace."""

import time
from collections.abc import AsyncIterator, Callable

from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from callgate.errors import CallgateError
from callgate.web.access import ApiCaller
from callgate.web.http_errors import HttpError

_KEEP_ALIVE = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


def message(name: str, data: BaseModel, id: int | None = None) -> str:
    return (
        f"event: {name}\n{'' if id is None else f'id: {id}' + chr(10)}data: {data.model_dump_json(by_alias=True)}\n\n"
    )


def follow(caller: ApiCaller, updates: Callable[[], str]) -> EventStream:
    """Stream what `updates` returns, which is the text not sent yet. Revoking the credential ends the stream."""
    watcher = caller.watcher

    def checked() -> str:
        caller.confirm()
        return updates()

    async def chunks() -> AsyncIterator[str]:
        yield "retry: 3000\n\n"
        quiet = time.monotonic()
        while not watcher.stopping.is_set():
            version = watcher.version  # taken first, so that a change during the reading is not slept through
            try:
                text = await run_in_threadpool(checked)
            except (HttpError, CallgateError):
                return
            if text or time.monotonic() - quiet >= _KEEP_ALIVE:
                yield text or ": keep-alive\n\n"
                quiet = time.monotonic()
            else:
                await watcher.changed(version, _KEEP_ALIVE - (time.monotonic() - quiet))

    return EventStream(chunks(), headers={"X-Accel-Buffering": "no"})
