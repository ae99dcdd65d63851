"""The worker's Faust app: an agent on `ledger` for the correlator and for assurance, and a service for the gate."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from typing import Any

from faust import StreamT
from faust.types import TP
from mode import Service

from callgate.log import background
from callgate.log.kafka.batches import SEAL
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import topic_names
from callgate.log.protocol import Record
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.processors.processor import Processor
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef, Trust
from callgate.worker.faust_driver import FaustApp
from callgate.worker.follower_service import FollowerService
from callgate.worker.gate_service import GateService, VerdictStats
from callgate.worker.group import DENIALS, Membership, denied
from callgate.worker.supervisor import Supervisor

FOLLOWERS: tuple[Processor[Any], ...] = (CORRELATOR, ASSURANCE)
_LEAVE_SECONDS = 2


class WorkerApp(FaustApp):
    """Connects each role's consumer group to a supervisor of that role's partitions.

    An app runs once. When it cannot go on, `fault` gets the reason, and `process` decides whether to start another.
    """

    def __init__(
        self, log: KafkaLog, trust: Trust, signer: Signer, roles: Collection[str], stats: VerdictStats
    ) -> None:
        processors = [processor for processor in FOLLOWERS if processor.name in roles]
        super().__init__(f"{log.prefix}.{'-'.join(processor.name for processor in processors) or 'gate'}", log.broker)
        self._kafka_log, self._trust, self._signer = log, trust, signer
        self.fault: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.followers = [self._add_agent(processor) for processor in processors]
        self.on_partitions_assigned.connect(self._assign_followers)
        self.gates: Supervisor[GateService] | None = None
        if "gate" in roles:
            self.gates = Supervisor(
                "gate", lambda n: GateService(log, PartitionRef(trust, n), signer, stats=stats), self.halt
            )
            self.early_services.append(_GateGroup(log, trust.partitions, self.gates, self.halt))

    @property
    def supervisors(self) -> list[Supervisor[Any]]:
        return [*([self.gates] if self.gates else []), *self.followers]

    @property
    def is_serving(self) -> bool:
        return all(supervisor.is_serving for supervisor in self.supervisors)

    def halt(self, reason: BaseException) -> None:
        if not self.fault.done():
            self.fault.set_result(denied(self.conf.id) if isinstance(reason, DENIALS) else reason)

    async def on_stop(self) -> None:
        """The gate's partitions are handed on first, because callers are waiting on those."""
        for service in self.early_services:
            await service.stop()
        for supervisor in self.followers:
            await supervisor.close()
        await super().on_stop()

    def _add_agent(self, processor: Processor[Any]) -> Supervisor[FollowerService]:
        """Add an agent that passes each record of `ledger` to its partition's service, and return their supervisor."""

        def make(partition: int) -> FollowerService:
            return FollowerService(self._kafka_log, PartitionRef(self._trust, partition), processor, self._signer)

        supervisor = Supervisor(processor.name, make, self.halt)

        async def hand_over(stream: StreamT[bytes]) -> None:
            async for event in stream.events():
                message = event.message
                if service := supervisor.active.get(message.partition):
                    seal = dict(message.headers or ()).get(SEAL)
                    service.offer(Record(message.offset, message.key or b"", message.value or b"", seal or b""))

        ledger = self.topic(topic_names(self._kafka_log.prefix)["ledger"], allow_empty=True)
        self.agent(ledger, name=processor.name)(hand_over)
        return supervisor

    async def _assign_followers(self, app: Any, /, *args: Any, **_: Any) -> None:
        assigned: set[TP] = args[0]
        for supervisor in self.followers:
            supervisor.assign([tp.partition for tp in assigned if tp.partition < self._trust.partitions])


class _GateGroup(Service):
    """Keeps the worker in the gate's consumer group, and passes each assignment to the gate's supervisor.

    The gate is no Faust agent: it reads `events` itself, from the offset that its ledger has reached.
    """

    def __init__(
        self, log: KafkaLog, partitions: int, gates: Supervisor[GateService], halt: Callable[[BaseException], None]
    ) -> None:
        super().__init__()
        self._partitions, self._gates, self._halt = partitions, gates, halt
        self._member = Membership(log.broker, f"{log.prefix}.gate", topic_names(log.prefix)["events"], self._assign)
        self._membership: asyncio.Future[None] | None = None

    async def on_start(self) -> None:
        self._membership = asyncio.wrap_future(background.submit(self._member.run()))
        self._membership.add_done_callback(self._ended)

    async def on_stop(self) -> None:
        self._member.leave()
        await self._gates.close()
        if self._membership:
            with contextlib.suppress(Exception):  # unless it has left in time, its session runs out
                await asyncio.wait_for(self._membership, _LEAVE_SECONDS)

    def _assign(self, partitions: list[int]) -> None:
        # A partition that was added to the topic later has no genesis record, and no scope belongs to it.
        self._gates.assign([partition for partition in partitions if partition < self._partitions])

    def _ended(self, membership: asyncio.Future[None]) -> None:
        if not membership.cancelled() and (error := membership.exception()):
            self._halt(error)
