"""Idempotent appends to one Kafka partition, acknowledged by every replica that is in sync."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from callgate.errors import LogUnavailable
from callgate.log.kafka.batches import pack
from callgate.log.kafka.cluster import TIMEOUT, Cluster, check
from callgate.log.protocol import Ack, Message

ALL_REPLICAS = -1
OUT_OF_STEP = (
    errors.OutOfOrderSequenceNumber,
    errors.DuplicateSequenceNumber,
    errors.InvalidProducerEpoch,
    errors.UnknownProducerId,
)


class Producer:
    """Appends to one partition, with one batch in flight at a time.

    The broker recognises a repeated batch by its producer id and sequence number, and stores it only once.
    """

    def __init__(self, cluster: Cluster, topic: str, partition: int, compacted: bool) -> None:
        self._cluster, self._topic, self._partition, self._compacted = cluster, topic, partition, compacted
        self._lock = asyncio.Lock()
        self._state: tuple[int, int, int] | None = None  # id, epoch, next sequence number

    async def append(self, messages: Sequence[Message]) -> Ack:
        try:
            async with asyncio.timeout(TIMEOUT if self._lock.locked() else None):
                await self._lock.acquire()
        except TimeoutError:
            raise LogUnavailable(f"earlier appends to {self._topic} are still waiting for Kafka; try again") from None
        try:
            for builder, count in pack(messages, self._compacted):
                # A batch that fails or is cancelled may still land, and the next would pass for its repeat.
                # So the state is put back only on success, and otherwise a new producer id is taken.
                state, self._state = self._state, None
                producer, epoch, sequence = state or await self._cluster.retry(self._register)
                builder.set_producer_state(producer, epoch, sequence)
                batch = [(self._topic, [(self._partition, builder.build())])]
                request = ProduceRequest(None, ALL_REPLICAS, int(TIMEOUT * 1000), batch)
                first, millis, *_ = await self._cluster.retry(partial(self._send, request))
                self._state = producer, epoch, (sequence + count) % 2**31
            return Ack(first + count - 1, millis * 1000 if millis >= 0 else None)
        finally:
            self._lock.release()

    async def _register(self) -> tuple[int, int, int]:
        await self._cluster.leader(self._topic, self._partition)  # names a missing topic or ACL
        response = await self._cluster.send_to_any(InitProducerIdRequest(None, 2**31 - 1))
        check(response.error_code, f"write {self._topic}")
        return response.producer_id, response.producer_epoch, 0

    async def _send(self, request: ProduceRequest) -> Any:
        try:
            return await self._cluster.send_to_leader(self._topic, self._partition, request)
        except OUT_OF_STEP as error:
            raise LogUnavailable(f"Kafka lost track of this producer ({error}); try again") from error
