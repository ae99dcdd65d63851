import asyncio
import subprocess
import sys
import time

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from callgate.errors import LogUnavailable, UsageError
from callgate.log import background
from callgate.log.kafka import cluster
from callgate.log.kafka.batches import unpack
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import MAX_EVENTS_BATCH, create_topics
from callgate.log.protocol import scan
from callgate.records.ledger import MAX_RECORD
from callgate.records.routing import partition_of
from tests.support.broker import admin_client, new_prefix
from tests.support.cluster import free_ports
from tests.support.relay import Relay


def put(log, value, topic="events"):
    return log.run(log.append(topic, 0, [(b"k", value, b"s")])).offset


def values(log, start, topic="events"):
    return [record.value for record in scan(log, topic, 0, start)]


def foreign(log, *records, **options):
    """Write one batch of (key, value, headers) with aiokafka's own producer, and return where it starts."""

    async def send():
        start = await log.end("events", 0)
        async with AIOKafkaProducer(**log.broker.options(), max_batch_size=4 * MAX_RECORD, **options) as producer:
            batch = producer.create_batch()
            for key, value, headers in records:
                batch.append(key=key, value=value, headers=headers, timestamp=None)
            await (await producer.send_batch(batch, f"{log.prefix}.events", partition=0))
        return start

    return log.run(send())


@pytest.fixture
def relayed(deployment):
    broker, prefix = deployment
    with Relay(broker.address) as relay:
        log = KafkaLog(Broker(address=relay.address), prefix)
        yield relay, log
        log.run(log.close())


def test_a_plain_consumer_sees_the_seal_the_time_and_a_true_tombstone(kafka):
    ack = kafka.run(kafka.append("keys", 0, [(b"k", b"v", b"s"), (b"k", b"", b"")]))

    async def consume():
        async with AIOKafkaConsumer(**kafka.broker.options()) as consumer:
            place = TopicPartition(f"{kafka.prefix}.keys", 0)
            consumer.assign([place])
            consumer.seek(place, ack.offset - 1)
            return await consumer.getone(), await consumer.getone()

    first, second = asyncio.run(consume())
    assert (first.value, first.headers, second.value) == (b"v", (("seal", b"s"),), None)
    assert (second.timestamp * 1000, second.timestamp_type) == (ack.time, 1)


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_odd_records_are_read_in_every_codec(kafka, codec):
    start = foreign(
        kafka,
        (None, None, []),
        (b"k", bytes(5000), [("seal", None)]),
        (b"k", b"v", [("seal", b"1"), ("seal", b"2"), ("trace", b"3")]),
        compression_type=codec,
    )
    expected = [(b"", b"", b""), (b"k", bytes(5000), b""), (b"k", b"v", b"2")]
    assert [record[1:] for record in scan(kafka, "events", 0, start)] == expected


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_batch_that_expands_past_the_limit_reads_as_empty_records(kafka, codec):
    start = foreign(kafka, (b"k", bytes(MAX_RECORD), []), (b"k", bytes(5000), []), compression_type=codec)
    put(kafka, b"next")
    assert values(kafka, start) == [b"", b"", b"next"]


def test_a_header_name_that_is_not_text_does_not_stop_a_reader():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, 0, 1000)
    for offset, name in enumerate(["seal", "oops", "seal"]):
        builder.append(offset, 0, b"k", b"v", [(name, b"s")])
    raw = builder.build().replace(b"oops", b"\xff" * 4)
    raw[17:21] = calc_crc32c(bytes(raw[21:])).to_bytes(4)
    assert unpack(bytes(raw), 0) == ([(0, b"k", b"v", b"s"), (1, b"", b"", b""), (2, b"", b"", b"")], 3)


def test_transactions_neither_hold_back_nor_stop_a_reader(kafka):
    async def story():
        start = await kafka.end("events", 0)
        async with AIOKafkaProducer(**kafka.broker.options(), transactional_id=kafka.prefix) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(f"{kafka.prefix}.events", b"open", partition=0)
            assert [record.value for record in await kafka.read("events", 0, start)] == [b"open"]
            await producer.abort_transaction()
        while await kafka.end("events", 0) < start + 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert await kafka.read("events", 0, start + 1) == []
        await kafka.append("events", 0, [(b"k", b"after", b"")])
        assert await kafka.read("events", 0, start + 1) == [(start + 2, b"k", b"after", b"")]

    kafka.run(story())


def test_expired_offsets_are_passed_over(kafka):
    first, second = put(kafka, b"old", "verdicts"), put(kafka, b"new", "verdicts")

    async def expire():
        async with admin_client(kafka.broker) as admin:
            await admin.delete_records({TopicPartition(f"{kafka.prefix}.verdicts", 0): RecordsToDelete(second)})

    asyncio.run(expire())
    assert kafka.run(kafka.read("verdicts", 0, first)) == [(second, b"k", b"new", b"s")]


def test_long_polls_hold_up_nothing(kafka):
    async def story():
        end = await kafka.end("events", 0)
        first = (await kafka.append("events", 0, [(b"k", b"v", b"")])).offset
        polls = [asyncio.create_task(kafka.read("events", 0, end + 1, wait=60)) for _ in range(cluster.POOL + 1)]
        await asyncio.sleep(0.1)
        async with asyncio.timeout(4):  # less than one poll
            assert await kafka.end("events", 0) == end + 1
            assert await kafka.read("events", 0, first) == [(first, b"k", b"v", b"")]
            await kafka.append("events", 0, [(b"k", b"w", b"")])
            assert await asyncio.gather(*polls) == [[(end + 1, b"k", b"w", b"")]] * len(polls)

    kafka.run(story())


def test_each_append_and_read_is_one_request_on_an_open_connection(relayed):
    relay, log = relayed
    put(log, b"warm")
    connections, requests = relay.connections, relay.requests
    for _ in range(10):
        assert values_at(log, put(log, b"v")) == [b"v"]
    assert (relay.connections, relay.requests) == (connections, requests + 20)


def values_at(log, offset):
    return [record.value for record in log.run(log.read("events", 0, offset, wait=30))]


def test_a_batch_sent_again_after_a_lost_answer_is_stored_once(kafka, relayed):
    relay, log = relayed
    start = put(log, b"first") + 1
    relay.lose_answers()
    sending = background.submit(log.append("events", 0, [(b"k", b"once", b"")]))
    assert values_at(kafka, start) == [b"once"]
    relay.restore()
    assert sending.result().offset == start
    assert values(kafka, start) == [b"once"]


def test_an_append_after_a_failed_one_is_not_taken_for_its_repeat(kafka, relayed, monkeypatch):
    relay, log = relayed
    start = put(log, b"first") + 1
    relay.lose_answers()
    with monkeypatch.context() as patch, pytest.raises(LogUnavailable):
        patch.setattr(cluster, "TIMEOUT", 0.3)
        put(log, b"landed")
    assert values_at(kafka, start) == [b"landed"]
    relay.restore()
    assert put(log, b"next") == start + 1
    assert values(kafka, start) == [b"landed", b"next"]


def test_a_cut_link_is_unavailable_and_then_mends(relayed, monkeypatch):
    relay, log = relayed
    start = put(log, b"before")
    relay.cut()
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "TIMEOUT", 0.1)
        for work in (log.end("events", 0), log.read("events", 0, start), log.append("events", 0, [(b"k", b"v", b"")])):
            with pytest.raises(LogUnavailable, match="check that it is running"):
                log.run(work)
    relay.restore()
    put(log, b"after")
    assert values(log, start) == [b"before", b"after"]


def test_closing_ends_a_long_poll(kafka):
    polling = background.submit(kafka.read("events", 0, put(kafka, b"v") + 1, wait=60))
    time.sleep(0.05)
    asyncio.run(kafka.close())
    with pytest.raises(LogUnavailable, match="closed"):
        polling.result(4)


def test_an_address_where_nothing_listens_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    log = KafkaLog(Broker(address=address), "any")
    with pytest.raises(LogUnavailable, match=address):
        log.run(log.end("events", 0))


def test_a_missing_topic_is_named_and_not_created(deployment):
    log = KafkaLog(deployment[0], new_prefix())
    for work in (log.append("events", 0, [(b"k", b"v", b"")]), log.read("events", 0, 0), log.end("events", 0)):
        with pytest.raises(UsageError, match=r"no topic .*callgate init"):
            log.run(work)


def test_limits_of_the_topics_are_named(kafka):
    with pytest.raises(UsageError, match="no partition 2"):
        kafka.run(kafka.end("events", 2))
    with pytest.raises(UsageError, match="too large"):
        put(kafka, bytes(MAX_EVENTS_BATCH))
    assert values(kafka, put(kafka, b"fits")) == [b"fits"]


def test_creating_topics_refuses_what_cannot_work(deployment):
    broker, prefix = deployment
    for arguments, message in [
        ((prefix, 1), "ledger already exists"),
        (("two words", 1), "not a topic prefix"),
        ((new_prefix(), 0), "at least 1"),
        ((new_prefix(), 1, 99), "as many brokers"),
    ]:
        with pytest.raises(UsageError, match=message):
            asyncio.run(create_topics(broker, *arguments))


def test_a_process_that_never_closes_its_log_exits_quietly(deployment):
    script = """
import asyncio, gc, sys
from callgate.log import background
from callgate.log.kafka import broker, log as kafka
def used():
    log = kafka.KafkaLog(broker.Broker(address=sys.argv[1]), sys.argv[2])
    return log, log.run(log.end("events", 0))
used(), gc.collect()
log, end = used()
background.submit(log.read("events", 0, end, wait=60))
assert asyncio.run(log.end("events", 0)) == asyncio.run(log.end("events", 0)) == end
"""
    done = subprocess.run([sys.executable, "-c", script, deployment[0].address, deployment[1]], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_scopes_go_where_the_java_client_sends_them():
    assert [partition_of(scope, 1000) for scope in ("", "a", "ab", "abc", "123456789")] == [681, 524, 434, 107, 566]
    assert partition_of("a", 1) == 0
