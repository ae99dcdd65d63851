"""One writer, without transactions: races, crashes between two appends, and a log that has lost something."""

import asyncio
import contextlib
from itertools import islice

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from benchmarks.fill import runs
from callgate import NotPermitted
from callgate.clock import wall_clock
from callgate.errors import LedgerDamaged, LogUnavailable
from callgate.ledger.keyring import run_of_key
from callgate.ledger.writer import Overtaken
from callgate.log import background
from callgate.log.protocol import Record, scan
from callgate.processors.correlator import CORRELATOR
from callgate.proof.outputs import CALLS, VERDICTS
from callgate.records.routing import key_of_run
from callgate.records.times import HOUR
from callgate.worker.follower_service import FollowerService
from callgate.worker.gate_service import GateService
from tests.support.broker import admin_client
from tests.support.expect import refused, works
from tests.support.world import eventually
from tests.worker.support import POLICY, SMALL, Altered, filler, gate_signer, partition_ref, published, started

JUNK = (b"", b"junk", b"")


def some_runs(made, count=1):
    for _ in range(count):
        made.decide(islice(runs(lambda: made.now), 10))


def decide_junk(log, writer):
    log.run(log.append("events", 0, [JUNK]))
    return log.run(writer.step(log.run(log.read("events", 0, writer.next_offset)), wall_clock()))


@contextlib.contextmanager
def running(duty):
    future = background.submit(duty.run())
    try:
        yield future
    finally:
        future.cancel()


def test_verdicts_that_a_crash_left_unpublished_are_published_on_start(world):
    with filler(world) as made:
        some_runs(made)

        async def crash(outputs):
            raise LogUnavailable("killed")

        made.writer.publisher.publish = crash
        with pytest.raises(LogUnavailable):
            decide_junk(made.log, made.writer)
        assert len(published(world, VERDICTS)) == 12
        for _ in range(2):
            started(world, made.log)
            assert [verdict.sequence for verdict in published(world, VERDICTS)] == list(range(13))


def test_the_loser_of_a_race_publishes_nothing_and_noise_is_no_rival(world):
    world.stop()
    with world.log() as log:
        first, second = started(world, log), started(world, log)
        log.run(log.append("ledger", 0, [JUNK]))
        assert len(decide_junk(log, first)) == 1
        with pytest.raises(Overtaken):
            decide_junk(log, second)
        assert len(published(world, VERDICTS)) == 1
        assert [verdict.sequence for verdict in decide_junk(log, first)] == [1, 2]
        assert started(world, log).state == first.state


def test_a_writer_that_cannot_read_up_to_its_own_block_has_not_won(world):
    """As under a new leader, which hides acknowledged records until its replicas have them."""
    world.stop()
    with world.log() as log:
        lagging = Altered(log)
        first, second = started(world, log), started(world, lagging)
        decide_junk(log, first)
        lagging.lost = lambda topic, record: topic == "ledger"
        with pytest.raises(LogUnavailable):
            decide_junk(lagging, second)
        assert len(published(world, VERDICTS)) == 1


def test_a_ledger_that_lost_something_is_refused(world):
    with filler(world) as made:
        some_runs(made, 3)
        log, last = made.log, made.writer.reader.position.last_offset
        log.run(made.writer.checkpoint())
        for offset, also, message in [
            (0, "", "lost its beginning"),
            (2, "", "missing or changed"),
            (last, "checkpoints", "ends at entry 22, but .* 32"),
            (last, "verdicts", "ends at entry 22, but .* 32"),
        ]:
            damaged = Altered(log, lambda t, r, at=offset, also=also: t == also or (t, r.offset) == ("ledger", at))
            with pytest.raises(LedgerDamaged, match=message):
                started(world, damaged)
        assert started(world, log).reader.head.size == 32


def test_kafka_deleting_the_first_records_stops_a_worker_and_doctor_says_so(kafka):
    async def delete(log):
        async with admin_client(log.broker) as admin:
            await admin.delete_records({TopicPartition(f"{log.prefix}.ledger", 0): RecordsToDelete(1)})

    with filler(kafka) as made:
        asyncio.run(delete(made.log))
    assert "lost its beginning" in kafka.cli("worker", status=1).stderr
    assert "lost its beginning" in kafka.cli("doctor", status=1).stdout


def test_a_gate_remembers_its_last_block_across_an_outage(kafka):
    """Even where the ledger, the verdicts and the checkpoints have all gone back together."""
    with filler(kafka) as made:
        some_runs(made)
        log = Altered(made.log)
        service = GateService(log, partition_ref(kafka), gate_signer(kafka))
        with running(service) as future:
            last = eventually(lambda: service.writer).reader.position.last_offset

            def lose(topic, record):
                if topic == "events":
                    raise LogUnavailable("the broker is down")
                return topic != "ledger" or record.offset >= last

            log.lost = lose
            log.run(log.append("events", 0, [JUNK]))
            with pytest.raises(LedgerDamaged, match="changed or is gone"):
                future.result(15)


def test_a_gate_refuses_events_that_lost_their_offsets_until_they_are_made_up(kafka):
    with filler(kafka) as made:
        log = made.log
        log.run(made.writer.step([Record(6, *JUNK)], made.now))
        service = GateService(log, partition_ref(kafka), gate_signer(kafka))
        with pytest.raises(LedgerDamaged, match="write 5 empty records"):
            log.run(service.run())
        log.run(log.append("events", 0, [(b"", b"", b"")] * 5))
        with running(service):
            eventually(lambda: service.is_serving)


def test_a_gate_writes_nothing_while_its_clock_disagrees_with_the_brokers(kafka):
    kafka.stop()
    error = [0]
    with kafka.log() as log:
        service = GateService(log, partition_ref(kafka), gate_signer(kafka), lambda: wall_clock() + error[0])
        with running(service):
            for decided, jump in enumerate((HOUR, -HOUR)):
                eventually(lambda: service.is_serving)
                error[0] = jump
                eventually(lambda: not service.is_serving)
                log.run(log.append("events", 0, [JUNK]))
                assert log.run(log.read("verdicts", 0, decided, wait=0.3)) == []
                error[0] = 0
                assert log.run(log.read("verdicts", 0, decided, wait=10))
    assert all(abs(verdict.time - wall_clock()) < HOUR / 2 for verdict in published(kafka, VERDICTS))


def lose_keys(world, run, monkeypatch):
    """Every processor starts again on a log that no longer has this run's data keys."""
    with world.log() as log:
        kind, read = type(log), type(log).read
        lost = {record.key for record in scan(log, "keys", 0) if run_of_key(record.key) == run}

    async def without(self, topic, *args, **options):
        records = await read(self, topic, *args, **options)
        return [r._replace(value=b"") if topic == "keys" and r.key in lost else r for r in records]

    monkeypatch.setattr(kind, "read", without)
    world.restart()


def test_a_run_whose_data_key_is_lost_is_refused_what_needed_it(world, monkeypatch):
    gate, order = world.connect(POLICY), {"order": "o-1"}
    blind, sighted = gate.run("bot"), gate.run("bot")
    for run in (blind, sighted):
        works(world, run, "find", order, {"id": "o-1"})
    lose_keys(world, key_of_run(gate.scope, blind.id), monkeypatch)
    gate = world.connect()
    refused(world, gate.run("bot", id=blind.id), "ship", order, "values-lost")
    works(world, gate.run("bot", id=sighted.id), "ship", order)


def test_a_policy_whose_data_key_is_lost_allows_nothing_until_it_is_applied_again(world, monkeypatch):
    gate = world.connect(POLICY)
    run = gate.run("bot")
    works(world, run, "refund", SMALL)
    lose_keys(world, key_of_run("", ""), monkeypatch)
    for again in (world.connect().run("bot", id=run.id), world.connect().run("bot")):
        with pytest.raises(NotPermitted):
            world.call(again, "refund", SMALL)
    assert len(world.effects()) == 1
    assert world.apply(POLICY)
    works(world, world.connect().run("bot"), "refund", SMALL)


def test_a_feeder_skips_nothing_whatever_faust_hands_it(kafka):
    def calls():
        return [call.sequence for call in published(kafka, CALLS)]

    with filler(kafka) as made:
        feeder = FollowerService(made.log, partition_ref(kafka), CORRELATOR, gate_signer(kafka))
        with running(feeder):
            eventually(lambda: feeder.is_serving)
            # The next records, some after a gap, old ones again, and none at all.
            for done, pick in enumerate([slice(-2, None), slice(-1, None), slice(None), slice(0)], 1):
                some_runs(made, 2)
                for record in list(scan(made.log, "ledger", 0))[pick]:
                    background.call(lambda record=record: feeder.offer(record))
                eventually(lambda done=done: len(calls()) >= 16 * done)
        assert calls() == list(range(64))
