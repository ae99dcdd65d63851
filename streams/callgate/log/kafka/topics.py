"""A deployment's Kafka topics: their names and settings, and creating and deleting them."""

import asyncio
import re
from functools import partial
from typing import Literal, NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest

from callgate.errors import LogUnavailable, UsageError
from callgate.log.kafka.batches import MAX_BATCH
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import LATEST, REFUSALS, TIMEOUT, AclDenied, Cluster, check
from callgate.log.protocol import COMPACTED, RETENTION_DAYS, TOPICS, Topic

DAY = 86_400_000  # in milliseconds
NO_LIMIT = -1
MAX_EVENTS_BATCH = 9 * 1024 * 1024  # the largest batch on `events`, which must fit an event with its payload
REPLICAS = 3
COMPACTION_LAG_DAYS = 1
TOMBSTONE_DAYS = 7


class Setting(NamedTuple):
    """One setting of a topic, with the value that callgate gives it."""

    name: str
    value: int | str
    safe: Literal["exactly", "or more", "or less"]  # which other values do no harm
    risk: str  # what any other value can cause


def settings(topic: Topic, replicas: int) -> list[Setting]:
    """What `create_topics` sets and `diagnose` checks."""
    largest = MAX_EVENTS_BATCH if topic == "events" else MAX_BATCH
    table = [
        Setting("min.insync.replicas", min(2, replicas // 2 + 1), "or more", "one failed disk can lose a write"),
        Setting("unclean.leader.election.enable", "false", "exactly", "a stale replica can lead and lose writes"),
        Setting("message.timestamp.type", "LogAppendTime", "exactly", "the gate cannot check its clock"),
        Setting("max.message.bytes", largest, "or more", "the largest records are refused"),
    ]
    if topic in COMPACTED:
        return [
            *table,
            Setting("cleanup.policy", "compact", "exactly", "live keys expire, or erased ones stay"),
            Setting("max.compaction.lag.ms", COMPACTION_LAG_DAYS * DAY, "or less", "erased keys stay on disk"),
            Setting("min.compaction.lag.ms", 0, "or less", "erased keys stay on disk"),
            Setting("delete.retention.ms", TOMBSTONE_DAYS * DAY, "or more", "a slow reader misses an erasure"),
        ]
    table += [
        Setting("cleanup.policy", "delete", "exactly", "compaction drops all but the last record of each key"),
        Setting("retention.bytes", NO_LIMIT, "or more", "records are deleted when the topic grows"),
    ]
    if topic not in RETENTION_DAYS:
        return [*table, Setting("retention.ms", NO_LIMIT, "or more", "evidence is deleted as it ages")]
    return [
        *table,
        Setting("retention.ms", RETENTION_DAYS[topic] * DAY, "exactly", "records go unread, or outstay an erasure"),
        # Kafka deletes whole segments only.
        Setting("segment.ms", DAY, "or less", "values stay on disk long past their retention"),
    ]


def topic_names(prefix: str) -> dict[Topic, str]:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
        raise UsageError(f"{prefix!r} is not a topic prefix; use up to 200 letters, digits, '.', '_' and '-'")
    return {topic: f"{prefix}.{topic}" for topic in TOPICS}


async def create_topics(broker: Broker, prefix: str, partitions: int, replicas: int | None = None) -> None:
    """Create every topic of a new deployment, and return once each partition can be written."""
    names = topic_names(prefix)
    if partitions < 1 or (replicas is not None and replicas < 1):
        raise UsageError("partitions and replicas must each be at least 1")
    async with Cluster(broker) as cluster:
        try:
            nodes, existing = await cluster.retry(partial(cluster.metadata, list(names.values())))
        except AclDenied:
            # No role may create topics, so the usual advice would mislead.
            raise UsageError(f"Kafka denied access to {prefix}.*; sign in as a user who may create topics") from None
        # Leftovers are refused too: their records and settings are another deployment's.
        if existing:
            raise _taken(names["ledger"] if names["ledger"] in existing else min(existing))
        replicas = replicas or min(REPLICAS, len(nodes))
        if replicas > len(nodes):
            raise UsageError(f"{replicas} replicas need as many brokers, and Kafka has {len(nodes)}; ask for fewer")
        wanted: list[tuple[object, ...]] = [
            (name, partitions, replicas, [], [(each.name, str(each.value)) for each in settings(topic, replicas)])
            for topic, name in names.items()
        ]
        request = CreateTopicsRequest(wanted, int(TIMEOUT * 1000), False)
        response = await cluster.retry(partial(cluster.send_to_any, request))
        for name, code, message in response.topic_errors:
            if code == errors.TopicAlreadyExistsError.errno:
                raise _taken(name)
            if code in REFUSALS:
                raise UsageError(f"Kafka refused to create {name} ({message}); sign in as a user who may create topics")
            if code and code != errors.RequestTimedOutError.errno:
                raise UsageError(f"Kafka refused to create {name} ({message}); change that and try again")
        await cluster.retry(partial(_known_everywhere, cluster, list(names.values()), True))
        for name in names.values():
            await asyncio.gather(*(cluster.retry(partial(cluster.offset, name, n, LATEST)) for n in range(partitions)))


async def delete_topics(broker: Broker, prefix: str) -> None:
    """Delete a deployment's topics, and all its evidence with them. Those already gone are passed over."""
    names = list(topic_names(prefix).values())
    async with Cluster(broker) as cluster:
        await cluster.retry(partial(cluster.metadata, []))
        response = await cluster.retry(partial(cluster.send_to_any, DeleteTopicsRequest(names, int(TIMEOUT * 1000))))
        for name, code in response.topic_error_codes:
            if code != errors.UnknownTopicOrPartitionError.errno:
                try:
                    check(code, name)
                except errors.KafkaError as error:
                    raise LogUnavailable(f"Kafka did not delete {name} ({error}); try again") from error
        await cluster.retry(partial(_known_everywhere, cluster, names, False))


def _taken(name: str) -> UsageError:
    return UsageError(f"the topic {name} already exists; use that deployment, or choose another prefix")


async def _known_everywhere(cluster: Cluster, names: list[str], exist: bool) -> None:
    """Raise a fault that can be retried, unless every node agrees that the topics exist, or that they do not."""
    # Each node learns of a change in its own time, and a client may ask any of them.
    for node in (await cluster.metadata([])).nodes.values():
        if len((await cluster.metadata(names, node)).topics) != (len(names) if exist else 0):
            raise errors.StaleMetadata(f"{node[0]}:{node[1]} has not seen the change yet")
