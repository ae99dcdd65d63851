"""Faust, fitted to a worker: it signs in as the log does, keeps nothing on disk, and produces nothing itself."""

from collections.abc import Iterable, Mapping
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import ServiceT
from mode.threads import WorkerThread

from callgate.log.kafka.broker import Broker
from callgate.log.protocol import BATCH_BYTES
from callgate.worker.group import SESSION_SECONDS, consumer_in

# The broker gathers blocks for this long, so that the agents do not wake in the middle of each of the gate's steps.
_GATHER_MS = 50


class _Daemon(WorkerThread):
    """A daemon thread for the consumer, so that a broker that does not answer cannot keep the process from ending."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _Thread(driver.AIOKafkaConsumerThread):
    Worker = _Daemon

    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        app = self.app
        assert isinstance(app, FaustApp)
        return consumer_in(app.conf.id, app.broker, fetch_min_bytes=BATCH_BYTES // 4, fetch_max_wait_ms=_GATHER_MS)

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Commit offsets, without the crash that Faust makes of a failure. They only serve tools that show lag."""
        mine = {TopicPartition(*tp): offset for tp, offset in offsets.items() if tp in self.assignment()}
        try:
            await self._ensure_consumer().commit(mine)
        except KafkaError:
            return False
        return True

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Do nothing, because Faust takes a quiet partition for a stuck one. Each service polls the log itself."""


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    enable_kafka_producer = False

    def server(self) -> Iterable[ServiceT]:
        app = self.app
        assert isinstance(app, FaustApp)
        return [*app.early_services, *(super().server() if app.agents else ())]


class FaustApp(faust.App):
    """A Faust app without tables, a producer or a web server, whose id is the name of its consumer group."""

    BootStrategy = _Boot

    def __init__(self, group: str, broker: Broker) -> None:
        self.broker = broker
        self.early_services: list[ServiceT] = []  # services that need not wait for the agents' group
        super().__init__(
            group,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            stream_buffer_maxsize=64,
            broker_session_timeout=SESSION_SECONDS,
            key_serializer="raw",
            value_serializer="raw",
        )

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Create nothing, because a worker has no Faust tables to store."""

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False

    async def _producer_flush(self, logger: Any) -> None:
        """Flush nothing, because outputs are written through the log and Faust's producer is off."""
