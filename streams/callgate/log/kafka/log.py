"""The log on Kafka: topics named `<prefix>.<name>`, with each record's seal in a header.

What it guarantees, and how:

- An append that returns is on every in-sync replica, because `producer` waits for all of them. That Kafka then keeps it
  depends on the settings in `topics`.
- A retry within an append stores nothing twice and keeps the order, because each batch has a producer id and a sequence
  number. An append is not atomic: after an error its first batches may be stored, or land later.
- A read that does not wait is empty only at the true end. A new leader can hide acknowledged records for a moment, so
  an empty fetch is checked against the end offset.
- No other producer can stall a reader. `batches` turns what cannot be decoded into empty records, and fetches do not
  wait for open transactions.
- Every request has a deadline. A fault that may pass raises `LogUnavailable`, and one that needs a person, such as a
  missing topic or ACL, raises `UsageError`.
"""

import asyncio
import contextlib
import math
import time
import weakref
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.protocol.fetch import FetchRequest

from callgate.log import background
from callgate.log.kafka.batches import unpack
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import EARLIEST, LATEST, Cluster
from callgate.log.kafka.producer import Producer
from callgate.log.kafka.topics import topic_names
from callgate.log.protocol import BATCH_BYTES, COMPACTED, Ack, Message, Record, T, Topic

LONGEST_POLL = 5.0  # a longer wait is made of several, so that a dead link is noticed
LOOKUP_BYTES = 64 * 1024  # compacted topics are mostly read for one record
# An open transaction would hold back a reader of committed records, and any writer can leave one open.
READ_UNCOMMITTED = 0

Clusters = dict[asyncio.AbstractEventLoop, Cluster]


class KafkaLog:
    """A `Log` that connects on first use, joins no consumer group and keeps no position.

    Each event loop that awaits it, as in a forked child, has its own connections.
    """

    def __init__(self, broker: Broker, prefix: str) -> None:
        self.broker, self.prefix = broker, prefix
        self._names = topic_names(prefix)
        self._clusters: Clusters = {}
        self._producers: dict[Cluster, dict[tuple[Topic, int], Producer]] = {}
        weakref.finalize(self, _disconnect, self._clusters)

    def _cluster(self) -> Cluster:
        loop = asyncio.get_running_loop()
        if (cluster := self._clusters.get(loop)) is None:
            for other, old in list(self._clusters.items()):
                if other.is_closed():
                    self._clusters.pop(other, None)
                    self._producers.pop(old, None)
            cluster = self._clusters[loop] = Cluster(self.broker)
        return cluster

    async def append(self, topic: Topic, partition: int, messages: Sequence[Message]) -> Ack:
        if not messages:
            return Ack(await self.end(topic, partition) - 1, None)
        cluster = self._cluster()
        producers = self._producers.setdefault(cluster, {})
        if (topic, partition) not in producers:
            producers[topic, partition] = Producer(cluster, self._names[topic], partition, topic in COMPACTED)
        return await producers[topic, partition].append(messages)

    async def read(self, topic: Topic, partition: int, offset: int, wait: float = 0) -> list[Record]:
        cluster, deadline, offset = self._cluster(), time.monotonic() + wait, max(offset, 0)
        end_checked = wait > 0
        while True:
            fetch = partial(self._fetch, cluster, topic, partition, offset, deadline)
            records, next_offset = await cluster.retry(fetch, min(wait, LONGEST_POLL))
            if not (records or end_checked or next_offset > offset):
                # A new leader hides acknowledged records until its replicas have caught up, and a fetch cannot
                # tell that from the end. It refuses a request for the end offset until then, so that is asked too.
                end_checked = True
                if await self.end(topic, partition) > offset:
                    continue
            if records or (next_offset == offset and time.monotonic() >= deadline):
                return records
            offset = next_offset

    async def _fetch(
        self, cluster: Cluster, topic: Topic, partition: int, offset: int, deadline: float
    ) -> tuple[list[Record], int]:
        """Make one fetch request. Returns its records, and the offset to fetch next."""
        name, size = self._names[topic], LOOKUP_BYTES if topic in COMPACTED else BATCH_BYTES
        wait = min(max(deadline - time.monotonic(), 0), LONGEST_POLL)
        # The broker sends the first batch whole, whatever size is asked for.
        request = FetchRequest(math.ceil(wait * 1000), 1, size, READ_UNCOMMITTED, [(name, [(partition, offset, size)])])
        try:
            *_, data = await cluster.send_to_leader(name, partition, request, long_poll=wait > 0)
        except OffsetOutOfRangeError:
            if (earliest := await cluster.offset(name, partition, EARLIEST)) > offset:
                return [], earliest
            # Beyond the end there is nothing to read, and the position stays where the caller put it.
            await asyncio.sleep(min(wait, 0.1))
            return [], offset
        return unpack(data or b"", offset)

    async def end(self, topic: Topic, partition: int) -> int:
        cluster = self._cluster()
        return await cluster.retry(partial(cluster.offset, self._names[topic], partition, LATEST))

    async def close(self) -> None:
        cluster = self._clusters.pop(asyncio.get_running_loop(), None)
        self._producers.clear()
        _disconnect(self._clusters)
        if cluster:
            await cluster.__aexit__()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return background.finish(work)


def _disconnect(clusters: Clusters) -> None:
    while clusters:
        loop, cluster = clusters.popitem()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(cluster.close)
