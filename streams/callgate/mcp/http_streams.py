"""The event streams of one HTTP connection. They buffer messages, so that a client can disconnect and resume."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count

from callgate.mcp.jsonrpc import MAX_MESSAGE, Message

_KEEP_ALIVE = 15.0
_KEPT_EVENTS = 1024
_KEPT_STREAMS = 16


class Stream:
    def __init__(self, number: int | None = None) -> None:
        """Only a stream with a number can be resumed."""
        self.number, self.is_over = number, False
        self.messages: deque[tuple[int, Message]] = deque()
        self._size = self._count = self._sent = self._readers = 0
        self._changed = asyncio.Event()

    def put(self, message: Message) -> None:
        self._count += 1
        self._size += len(message.raw)
        self.messages.append((self._count, message))
        while len(self.messages) > _KEPT_EVENTS or (self._size > MAX_MESSAGE and len(self.messages) > 1):
            self._size -= len(self.messages.popleft()[1].raw)
        self._wake()

    def end(self, *_: object) -> None:
        self.is_over = True
        self._wake()

    async def wait(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()

    async def events(self, after: int | None = None, primed: bool = False) -> AsyncIterator[bytes]:
        """Yield the events. A new reader takes over from the one before, so that no message is delivered twice."""
        self._readers += 1
        reader, self._sent = self._readers, self._sent if after is None else after
        self._wake()
        yield b"%sretry: 1000\ndata:\n\n" % self._id(self._sent) if primed else b":\n\n"
        while reader == self._readers:
            if unsent := next((each for each in self.messages if each[0] > self._sent), None):
                self._sent = unsent[0]
                yield b"event: message\n%sdata: %s\n\n" % (self._id(self._sent), unsent[1].raw)
            elif self.is_over:
                return
            else:
                changed = self._changed
                await self.wait(_KEEP_ALIVE)
                if not changed.is_set():
                    yield b":\n\n"

    def _id(self, position: int) -> bytes:
        return b"" if self.number is None else b"id: %d-%d\n" % (self.number, position)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class Streams:
    def __init__(self) -> None:
        self.unsolicited = Stream(0)  # for what belongs to no request
        self._numbers = count(1)
        self._streams: OrderedDict[int, Stream] = OrderedDict()

    def new(self) -> Stream:
        for number in [number for number, stream in self._streams.items() if stream.is_over][:-_KEPT_STREAMS]:
            del self._streams[number]
        number = next(self._numbers)
        return self._streams.setdefault(number, Stream(number))

    def resume(self, event: str) -> AsyncIterator[bytes] | None:
        """Return the events after the one with this id or, without an id, the unsolicited ones."""
        if not event:
            return self.unsolicited.events()
        try:
            number, position = map(int, event.split("-"))
        except ValueError:
            return None
        stream = self._streams.get(number) if number else self.unsolicited
        return stream.events(position) if stream else None
