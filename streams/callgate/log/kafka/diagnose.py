"""Finds the Kafka settings that would lose evidence or grants."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from aiokafka.protocol.admin import DescribeConfigsRequest

from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import EARLIEST, Cluster, PartitionMetadata, check
from callgate.log.kafka.topics import NO_LIMIT, REPLICAS, Setting, settings, topic_names
from callgate.log.protocol import Topic

TOPIC_RESOURCE = 2


class Diagnosis(NamedTuple):
    """One problem that `callgate doctor` reports, with its fix."""

    subject: str  # a topic, a file or this machine
    setting: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.setting} {self.problem}. Fix: {self.fix}"


def merged(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Join the diagnoses that have the same problem and fix into one, which names all their subjects."""
    subjects: dict[tuple[str, str, str], list[str]] = {}
    for each in diagnoses:
        subjects.setdefault(each[1:], []).append(each.subject)
    return [Diagnosis(", ".join(names), *fault) for fault, names in subjects.items()]


async def diagnose(broker: Broker, prefix: str, partitions: int) -> list[Diagnosis]:
    """Compare the topics with what `create_topics` makes. `partitions` is the count in the genesis record."""
    names, diagnoses = topic_names(prefix), []
    async with Cluster(broker) as cluster:
        metadata = await cluster.retry(partial(cluster.metadata, list(names.values())))
        for topic, name in names.items():
            if name not in metadata.topics:
                diagnoses.append(Diagnosis(name, "topic", "does not exist", "check the prefix, or restore the topic"))
                continue
            actual = await cluster.retry(partial(_settings_of, cluster, name))
            diagnoses += _check_topic(topic, name, actual, metadata.topics[name], partitions)
        for topic in ("ledger", "artifacts"):
            for number, partition in sorted(metadata.topics.get(names[topic], {}).items()):
                if partition.leader not in metadata.nodes:
                    continue
                if first := await cluster.retry(partial(cluster.offset, names[topic], number, EARLIEST)):
                    problem = f"is {first} in partition {number}, so the {topic} topic has lost its beginning"
                    diagnoses.append(
                        Diagnosis(names[topic], "first offset", problem, "restore the topic from a backup")
                    )
    return diagnoses


async def _settings_of(cluster: Cluster, name: str) -> dict[str, str]:
    response = await cluster.send_to_any(DescribeConfigsRequest([(TOPIC_RESOURCE, name, None)]))
    [(code, *_, entries)] = response.resources
    check(code, f"the settings of {name}")
    return {setting: value for setting, value, *_ in entries}


def _check_topic(
    topic: Topic, name: str, actual: dict[str, str], found: dict[int, PartitionMetadata], partitions: int
) -> Iterator[Diagnosis]:
    if len(found) != partitions:
        yield Diagnosis(
            name,
            "partition count",
            f"is {len(found)} and the deployment began with {partitions}, so scopes can be routed wrongly",
            f"Kafka cannot remove partitions; have every producer use {partitions}, or start a new deployment",
        )
    replicas = min(len(partition.replicas) for partition in found.values())
    if replicas < REPLICAS:
        yield Diagnosis(
            name,
            "replication factor",
            f"is {replicas}, so one failed broker can lose acknowledged records or stop the gate",
            f"run {REPLICAS} brokers or more, and add replicas with kafka-reassign-partitions.sh",
        )
    needed = int(actual.get("min.insync.replicas", 1))
    if stuck := sorted(number for number, each in found.items() if each.leader < 0 or len(each.in_sync) < needed):
        problem = f"are fewer than {needed} in partitions {stuck}, so writes can be refused"
        yield Diagnosis(name, "in-sync replicas", problem, "bring the missing brokers back, or add replicas")
    for setting in settings(topic, replicas):
        value = actual.get(setting.name)
        if value is None or not _is_safe(setting, value):
            yield Diagnosis(
                name,
                setting.name,
                f"is {value or 'not reported'}, so {setting.risk}",
                f"kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {name} "
                f"--add-config {setting.name}={setting.value}",
            )


def _is_safe(setting: Setting, value: str) -> bool:
    if setting.safe == "exactly":
        return value == str(setting.value)
    have, want = (math.inf if int(each) == NO_LIMIT else int(each) for each in (value, setting.value))
    return have >= want if setting.safe == "or more" else have <= want
