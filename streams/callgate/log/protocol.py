"""The Log protocol: numbered partitions of records, to append to and read back.

Order holds within one partition of one topic, and nowhere else. A log keeps no position for its readers, so every read
names its offset.

The methods are coroutines, so that code above the log is written once for both implementations. Blocking code passes
such a coroutine to `Log.run`.
"""

from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

from callgate.errors import UsageError
from callgate.records.ledger import MAX_RECORD

Topic = Literal["events", "verdicts", "ledger", "calls", "artifacts", "checkpoints", "snapshots", "keys"]
TOPICS: tuple[Topic, ...] = get_args(Topic)

# These keep only the latest record of each key, and a record with an empty value deletes its key.
COMPACTED: frozenset[Topic] = frozenset({"checkpoints", "snapshots", "keys"})
RETENTION_DAYS: dict[Topic, int] = {"events": 3, "verdicts": 3, "calls": 14}


T = TypeVar("T")

# A record before it has an offset: its key, value and seal. A missing part reads as empty.
Message = tuple[bytes, bytes, bytes]


class Record(NamedTuple):
    """One message as it is stored in a topic, with its offset."""

    offset: int
    key: bytes
    value: bytes
    seal: bytes


class Ack(NamedTuple):
    """The log's word that an append is durable."""

    offset: int  # of the last message
    time: int | None  # the broker's clock in microseconds; None where the log has no clock of its own


class Log(Protocol):
    """Every method raises `LogUnavailable` on a fault that may pass, and is usable again afterwards."""

    async def append(self, topic: Topic, partition: int, messages: Sequence[Message]) -> Ack:
        """Store the messages in order, durably. After an error a prefix of them may be stored, or land later."""

    async def read(self, topic: Topic, partition: int, offset: int, wait: float = 0) -> list[Record]:
        """Some of the records at or after `offset`, in order, bounded in bytes.

        Offsets may have gaps, and expired ones are passed over. The list is empty only if nothing was
        there when the call began and nothing came within `wait` seconds.
        """

    async def end(self, topic: Topic, partition: int) -> int:
        """The offset that the next record will get."""

    async def close(self) -> None: ...

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish, from blocking code on any thread, a coroutine that awaits nothing but this log."""


def scan(log: Log, topic: Topic, partition: int, offset: int = 0) -> Iterator[Record]:
    """Every record from `offset` to where the partition ends now, for blocking code."""
    end = log.run(log.end(topic, partition))
    while offset < end and (records := log.run(log.read(topic, partition, offset))):
        yield from (record for record in records if record.offset < end)
        offset = records[-1].offset + 1


def run_now(work: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that never suspends, without an event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a blocking call awaited an event loop")


# A read stops, and a batch is closed, once it holds this much. A larger record travels alone.
BATCH_BYTES = 1024 * 1024


def check_size(message: Message) -> None:
    key, value, seal = message
    if (size := len(key) + len(value) + len(seal)) > MAX_RECORD:
        raise UsageError(f"a record of {size} bytes is over the log's limit of {MAX_RECORD}; send less at once")
