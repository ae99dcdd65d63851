"""Reading a stretch of a partition, and finding the newest record of some kind without reading all of it."""

from collections.abc import Callable
from typing import TypeVar

from callgate.log.protocol import Log, Record, Topic

T = TypeVar("T")


async def between(log: Log, topic: Topic, partition: int, start: int, end: int) -> list[Record]:
    """The records from offset `start` up to, but not including, `end`."""
    found: list[Record] = []
    while start < end and (records := await log.read(topic, partition, start)):
        found += (record for record in records if record.offset < end)
        start = records[-1].offset + 1
    return found


async def at(log: Log, topic: Topic, partition: int, offset: int) -> Record | None:
    """The record at exactly this offset, or None if there is none."""
    if offset >= await log.end(topic, partition):
        return None
    return next(iter(await between(log, topic, partition, offset, offset + 1)), None)


async def newest(
    log: Log, topic: Topic, partition: int, pick: Callable[[list[Record]], T | None], floor: int = 0
) -> T | None:
    """Search backwards from the end to the offset `floor`, and return the first result of `pick` that is not None.

    `pick` is called with ever earlier ranges of records, each with its newest record first.
    """
    end, width = await log.end(topic, partition), 4
    while end > floor:
        start = max(floor, end - width)
        records = await log.read(topic, partition, start)
        if records:
            records += await between(log, topic, partition, records[-1].offset + 1, end)
        found = pick([record for record in reversed(records) if record.offset < end])
        if found is not None:
            return found
        # Over expired or compacted offsets, the stretch grows without costing memory.
        empty = not records or records[0].offset >= end
        end, width = start, width * 8 if empty else min(width * 4, 4096)
    return None
