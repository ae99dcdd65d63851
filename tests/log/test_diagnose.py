import asyncio

from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from callgate.log.kafka.broker import Broker
from callgate.log.kafka.diagnose import diagnose
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import create_topics, delete_topics, settings
from callgate.log.protocol import TOPICS
from tests.support.broker import admin_client, new_prefix

HARMFUL = {
    "ledger": {"retention.ms": "604800000", "retention.bytes": "1000000", "unclean.leader.election.enable": "true"},
    "artifacts": {"cleanup.policy": "compact"},
    "events": {"message.timestamp.type": "CreateTime", "max.message.bytes": "1000000", "retention.ms": "60000"},
    "keys": {"cleanup.policy": "compact,delete", "max.compaction.lag.ms": "9999999999", "delete.retention.ms": "1"},
}
HARMLESS = {"calls": {"max.message.bytes": "99000000"}, "verdicts": {"min.insync.replicas": "2"}}


def test_new_topics_on_one_broker_lack_only_replicas(deployment):
    findings = asyncio.run(diagnose(*deployment, partitions=2))
    assert [(each.subject, each.setting) for each in findings] == [
        (f"{deployment[1]}.{topic}", "replication factor") for topic in TOPICS
    ]


def test_each_harmful_change_is_named_with_its_fix(broker):
    where, prefix = Broker(address=broker), new_prefix()
    expected = {(topic, setting) for topic, changes in HARMFUL.items() for setting in changes} | {
        ("ledger", "first offset"),
        ("calls", "partition count"),
        ("snapshots", "topic"),
        ("verdicts", "in-sync replicas"),
    }

    async def spoil():
        await create_topics(where, prefix, 1)
        log = KafkaLog(where, prefix)
        await log.append("ledger", 0, [(b"k", b"v", b"")] * 2)
        await log.close()
        async with admin_client(where) as admin:
            await admin.delete_records({TopicPartition(f"{prefix}.ledger", 0): RecordsToDelete(1)})
            await admin.create_partitions({f"{prefix}.calls": NewPartitions(2)})
            await admin.delete_topics([f"{prefix}.snapshots"])
            for topic, changes in (HARMFUL | HARMLESS).items():
                values = {each.name: str(each.value) for each in settings(topic, 1)} | changes
                await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, f"{prefix}.{topic}", values)])
        for _ in range(50):  # the broker applies changes a moment after it accepts them
            findings = {
                (each.subject.removeprefix(f"{prefix}."), each.setting): each
                for each in await diagnose(where, prefix, 1)
                if each.setting != "replication factor"
            }
            if findings.keys() == expected:
                break
            await asyncio.sleep(0.1)
        await delete_topics(where, prefix)
        return findings, await diagnose(where, prefix, 1)

    findings, after_deleting = asyncio.run(spoil())
    assert findings.keys() == expected
    assert findings["ledger", "retention.ms"].fix.endswith(f"--topic {prefix}.ledger --add-config retention.ms=-1")
    assert [each.problem for each in after_deleting] == ["does not exist"] * len(TOPICS)
