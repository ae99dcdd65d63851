"""Consumer groups. They only spread the partitions over workers: safety never rests on them."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError

from callgate.errors import UsageError
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import DENIED

SESSION_SECONDS = 6  # the least that a broker accepts by default
DENIALS = (GroupAuthorizationFailedError, TopicAuthorizationFailedError)

logger = logging.getLogger("callgate.worker")


def consumer_in(group: str, broker: Broker, **settings: Any) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        **broker.options(),
        client_id="callgate-worker",
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="latest",
        session_timeout_ms=SESSION_SECONDS * 1000,
        rebalance_timeout_ms=SESSION_SECONDS * 1000,
        heartbeat_interval_ms=500,
        request_timeout_ms=15_000,
        **settings,
    )


def denied(group: str) -> UsageError:
    return UsageError(DENIED.format(f"the consumer group {group}"))


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """A member of a consumer group that fetches nothing, and only passes its assignments to `assign`.

    Make it on the worker's event loop, and run it on another thread's, so that deciding never delays its heartbeats.
    """

    def __init__(self, broker: Broker, group: str, topic: str, assign: Callable[[list[int]], None]) -> None:
        self._broker, self._group, self._topic, self._assign = broker, group, topic, assign
        self._worker_loop = asyncio.get_running_loop()
        self._leaving = False
        self._consumer: Any = None

    def leave(self) -> None:
        self._leaving = True

    async def run(self) -> None:
        while not self._leaving:
            # A partition that moves has to be started from its snapshot, so as few as possible do.
            self._consumer = consumer_in(
                self._group,
                self._broker,
                partition_assignment_strategy=[StickyPartitionAssignor],
                max_poll_interval_ms=60_000,
            )
            try:
                self._consumer.subscribe([self._topic], listener=self)
                await self._consumer.start()
                while not self._leaving:
                    await self._consumer.getmany(timeout_ms=200)
                    # A worker whose loop hangs for good stops polling, and so loses its partitions.
                    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._worker_loop))
            except DENIALS:
                raise denied(self._group) from None
            except KafkaError as error:
                logger.warning("joining %s again after %r", self._group, error)
                await asyncio.sleep(0.5)
            finally:
                await self._consumer.stop()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Nothing stops until the new assignment is known."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._worker_loop.call_soon_threadsafe(self._assign, [each.partition for each in assigned])
