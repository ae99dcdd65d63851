"""Requests to a Kafka cluster: finding leaders, pooling connections, retrying within a deadline.

This stands on aiokafka's connections, not on its producer and consumer. Those create topics by asking about them,
report a refused sign-in as a broker that is down, retry for ever, and queue requests behind a long poll.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from aiokafka import errors
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from callgate.errors import LogUnavailable, UsageError
from callgate.log.kafka.broker import ENV, Broker
from callgate.log.kafka.connection import Address, NodeConnection, connect

T = TypeVar("T")

TIMEOUT = 10.0
NODE_TIMEOUT = 4.0  # then another node is asked
POOL = 16  # requests at once, long polls aside
EARLIEST, LATEST = -2, -1

FAULTS = (errors.KafkaError, OSError)

DENIED = (
    "Kafka denied access to {}; sign in as the Kafka user of this role, "
    "or have Kafka's administrator run `callgate acl USER --role ROLE`"
)
TOO_LARGE = "a record is too large for {}; send less, or run `callgate doctor` to check max.message.bytes"
REFUSALS = {
    errors.TopicAuthorizationFailedError.errno: DENIED,
    errors.ClusterAuthorizationFailedError.errno: DENIED,
    errors.MessageSizeTooLargeError.errno: TOO_LARGE,
    errors.RecordListTooLargeError.errno: TOO_LARGE,
    errors.InvalidTopicError.errno: "{} is not a valid topic name; choose another prefix",
}


class AclDenied(UsageError):
    """The Kafka user lacks an ACL."""


class PartitionMetadata(NamedTuple):
    """The nodes that hold one partition, by their ids."""

    leader: int
    replicas: list[int]
    in_sync: list[int]


class ClusterMetadata(NamedTuple):
    nodes: dict[int, Address]
    topics: dict[str, dict[int, PartitionMetadata]]  # only those that exist


def check(code: int, subject: str) -> None:
    """Raise for an error code: a `UsageError` if trying again cannot help."""
    if code in REFUSALS:
        raise (AclDenied if REFUSALS[code] is DENIED else UsageError)(REFUSALS[code].format(subject))
    if code:
        raise errors.for_code(code)(subject)


class Cluster:
    """A pool of connections to a cluster's nodes, which belongs to one event loop.

    Each request has a connection to itself, since a broker answers a connection's requests in order.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._security = broker.security()
        self._nodes: dict[int, Address] = {}
        self._leaders: dict[tuple[str, int], Address] = {}
        self._idle: dict[Address, list[NodeConnection]] = {}
        self._busy: set[NodeConnection] = set()
        self._slots = asyncio.Semaphore(POOL)
        self._suspect: Address | None = None  # the last node that failed to answer
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await asyncio.sleep(0)  # sockets close on the loop's next turn

    def close(self) -> None:
        self._closed = True
        for connections in (self._busy, *self._idle.values()):
            for connection in connections:
                connection.close()
        self._idle.clear()

    async def retry(self, attempt: Callable[[], Awaitable[T]], wait: float = 0) -> T:
        """Repeat an attempt through faults that may pass. `wait` extends the deadline, for a long poll."""
        pause, fault = 0.005, "no answer"
        try:
            async with asyncio.timeout(TIMEOUT + wait):
                while not self._closed:
                    try:
                        return await attempt()
                    except FAULTS as error:
                        fault = str(error) or type(error).__name__
                    if not self._nodes:
                        break  # it has never answered, so the address is more likely wrong than the fault brief
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, 0.25)
        except TimeoutError:
            self._leaders.clear()  # a node that has frozen led other partitions too
        if self._closed:
            raise LogUnavailable("the log was closed while it was in use")
        raise LogUnavailable(
            f"Kafka at {self._broker.address} is unavailable ({fault}); "
            f"check that it is running, and that {ENV}TLS and SASL_MECHANISM match its listener"
        )

    async def send(self, address: Address, request: Any, long_poll: bool = False) -> Any:
        if long_poll:
            return await self._send(address, request)
        async with self._slots:
            return await self._send(address, request)

    async def _send(self, address: Address, request: Any) -> Any:
        idle = self._idle.setdefault(address, [])
        while idle and not idle[-1].connected():
            idle.pop().close()
        connection = None
        try:
            connection = idle.pop() if idle else await connect(address, self._security)
            self._busy.add(connection)
            response = await connection.send(request)
        except BaseException:
            self._suspect = address
            if connection:
                connection.close()  # its answer may still come, and would hold up the next request
            raise
        finally:
            self._busy.discard(connection)
        if self._closed:
            connection.close()
        else:
            idle.append(connection)
        return response

    async def send_to_any(self, request: Any) -> Any:
        """Try the nodes in turn until one answers. The request must be quick, and safe to repeat."""
        known = list(dict.fromkeys([*self._nodes.values(), *self._broker.hosts()]))
        *others, last = sorted(known, key=lambda address: (address == self._suspect, random.random()))
        for address in others:
            try:
                async with asyncio.timeout(NODE_TIMEOUT):
                    return await self.send(address, request)
            except FAULTS:
                continue
        return await self.send(last, request)

    async def metadata(self, topics: Sequence[str], node: Address | None = None) -> ClusterMetadata:
        """Ask one node, or any, for the cluster's nodes and these topics' partitions. It never creates a topic."""
        request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
        response = await (self.send(node, request) if node else self.send_to_any(request))
        self._nodes = {number: (host, port) for number, host, port, *_ in response.brokers} or self._nodes
        found = {}
        for code, topic, _, partitions in response.topics:
            if code != errors.UnknownTopicOrPartitionError.errno:
                check(code, topic)
                found[topic] = {partition[1]: PartitionMetadata(*partition[2:5]) for partition in partitions}
        return ClusterMetadata(self._nodes, found)

    async def leader(self, topic: str, partition: int) -> Address:
        if leader := self._leaders.get((topic, partition)):
            return leader
        nodes, topics = await self.metadata([topic])
        if topic not in topics:
            raise UsageError(
                f"Kafka at {self._broker.address} has no topic {topic}; check the prefix, or run `callgate init`"
            )
        if partition not in topics[topic]:
            raise UsageError(f"{topic} has no partition {partition}; run `callgate doctor`")
        if (leader := nodes.get(topics[topic][partition].leader)) is None:
            raise errors.LeaderNotAvailableError(topic)
        self._leaders[topic, partition] = leader
        return leader

    async def send_to_leader(self, topic: str, partition: int, request: Any, long_poll: bool = False) -> Any:
        """Send a request about one partition to its leader, and return the fields that follow the error code."""
        leader = await self.leader(topic, partition)
        try:
            _, code, *answer = (await self.send(leader, request, long_poll)).topics[0][1][0]
            check(code, topic)
        except BaseException:
            self._leaders.pop((topic, partition), None)
            raise
        return answer

    async def offset(self, topic: str, partition: int, which: int) -> int:
        """A partition's `EARLIEST` or `LATEST` offset."""
        request = OffsetRequest(-1, 0, [(topic, [(partition, which)])])
        offset: int = (await self.send_to_leader(topic, partition, request))[1]
        return offset
