"""Finds the Kafka settings that would lose evidence or grants."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from aiokafka.protocol.admin import DescribeConfigsRequest

from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import EARLIEST, Cluster, Placement, check
from callgate.log.kafka.topics import NO_LIMIT, REPLICAS, Setting, settings, topic_names
from callgate.log.protocol import Topic

TOPIC_RESOURCE = 2


class Diagnosis(NamedTuple):
    subject: str  # a topic, a file or this machine
    setting: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.setting} {self.problem}. Fix: {self.fix}"


def merged(findings: list[Diagnosis]) -> list[Diagnosis]:
    """One finding for all the subjects that have the same fault and the same fix."""
    subjects: dict[tuple[str, str, str], list[str]] = {}
    for each in findings:
        subjects.setdefault(each[1:], []).append(each.subject)
    return [Diagnosis(", ".join(names), *fault) for fault, names in subjects.items()]


async def diagnose(broker: Broker, prefix: str, partitions: int) -> list[Diagnosis]:
    """Compare the topics with what `create_topics` makes. `partitions` is the count in the genesis record."""
    names, findings = topic_names(prefix), []
    async with Cluster(broker) as cluster:
        layout = await cluster.retry(partial(cluster.layout, list(names.values())))
        for topic, name in names.items():
            if name not in layout.topics:
                findings.append(Diagnosis(name, "topic", "does not exist", "check the prefix, or restore the topic"))
                continue
            actual = await cluster.retry(partial(_settings_of, cluster, name))
            findings += _judge(topic, name, actual, layout.topics[name], partitions)
        for topic in ("ledger", "artifacts"):
            for number, placement in sorted(layout.topics.get(names[topic], {}).items()):
                if placement.leader not in layout.nodes:
                    continue
                if first := await cluster.retry(partial(cluster.offset, names[topic], number, EARLIEST)):
                    problem = f"is {first} in partition {number}, so the {topic} topic has lost its beginning"
                    findings.append(Diagnosis(names[topic], "first offset", problem, "restore the topic from a backup"))
    return findings


async def _settings_of(cluster: Cluster, name: str) -> dict[str, str]:
    response = await cluster.send_to_any(DescribeConfigsRequest([(TOPIC_RESOURCE, name, None)]))
    [(code, *_, entries)] = response.resources
    check(code, f"the settings of {name}")
    return {setting: value for setting, value, *_ in entries}


def _judge(
    topic: Topic, name: str, actual: dict[str, str], placements: dict[int, Placement], partitions: int
) -> Iterator[Diagnosis]:
    if len(placements) != partitions:
        yield Diagnosis(
            name,
            "partition count",
            f"is {len(placements)} and the deployment began with {partitions}, so scopes can be routed wrongly",
            f"Kafka cannot remove partitions; have every producer use {partitions}, or start a new deployment",
        )
    replicas = min(len(placement.replicas) for placement in placements.values())
    if replicas < REPLICAS:
        yield Diagnosis(
            name,
            "replication factor",
            f"is {replicas}, so one failed broker can lose acknowledged records or stop the gate",
            f"run {REPLICAS} brokers or more, and add replicas with kafka-reassign-partitions.sh",
        )
    needed = int(actual.get("min.insync.replicas", 1))
    if stuck := sorted(number for number, each in placements.items() if each.leader < 0 or len(each.in_sync) < needed):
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
