"""A gate that decides while the broker stores: the log must see just what it would from one that waits."""

import asyncio
import time
from contextlib import closing
from itertools import islice

import pytest
from msgspec import json

from benchmarks import fill
from callgate.client.transport.envelope import Envelope, seal_envelopes
from callgate.errors import LedgerDamaged, LogUnavailable
from callgate.inspection import default_checks
from callgate.ledger import follower, pipelined_writer
from callgate.ledger.pipelined_writer import PipelinedWriter
from callgate.ledger.writer import Overtaken
from callgate.log.protocol import Record, scan
from callgate.policy.rulings import PolicySource
from callgate.processors.gate import pipeline
from callgate.processors.gate.decide import decide
from callgate.processors.gate.verdicts import GATE
from callgate.proof.outputs import VERDICTS
from callgate.records.events import Erasure, Intent, PolicyChange, RunStart
from tests.support.world import eventually
from tests.worker.support import Altered, filler, gate_signer, partition_ref, published, started


class Slow(Altered):
    """Appends to one topic wait until they are let through, and then fail if they are told to."""

    def __init__(self, log):
        super().__init__(log)
        self.topic, self.let, self.fault, self.appended = None, asyncio.Event(), None, []

    async def append(self, topic, partition, messages):
        self.appended.append(topic)
        if topic == self.topic:
            await self.let.wait()
            if self.fault:
                raise self.fault
        return await self._log.append(topic, partition, messages)


class Busy:
    """An overlapping writer on Kafka, and bursts of events that are large enough to be left in flight."""

    def __init__(self, world, made):
        self.world, self.made, self.log, self.reported = world, made, Slow(made.log), []
        self.admin, self.run = world.home.credentials().signer(), made.log.run
        self.writer = PipelinedWriter(
            self.log, partition_ref(world), gate_signer(world), lambda v, _: self.reported.extend(v)
        )
        self.run(self.writer.start())
        self.first = self.writer.state.size

    def write(self, events, signer=None):
        envelopes = [Envelope(signer or self.made.agent, 0, *each) for each in events]
        seal_envelopes(envelopes, self.made.partition_ref.trust.deployment, self.made.now)
        messages = [(b"default", each.value(), each.seal) for each in envelopes]
        first = self.run(self.made.log.append("events", 0, messages)).offset + 1 - len(messages)
        return [Record(offset, *message) for offset, message in enumerate(messages, first)]

    def burst(self):
        return self.write(islice(fill.runs(lambda: self.made.now), 600))

    def step(self, records=()):
        return self.run(self.writer.step(records, self.made.now))

    def step_while_held(self, records):
        """Appends are let through only once the step has decided its records. `meanwhile` has those made by then."""

        async def both():
            size = self.writer.state.size + len(records)
            stepping = asyncio.create_task(self.writer.step(records, self.made.now))
            while not stepping.done() and (self.writer.state.size < size or self.log.topic not in self.log.appended):
                await asyncio.wait([stepping], timeout=0.01)
            await asyncio.wait([stepping], timeout=0.3)
            assert self.writer.state.size == size and not stepping.done()
            self.meanwhile = self.log.appended.copy()
            self.log.let.set()
            await stepping

        self.run(both())

    def numbers(self):
        return [verdict.sequence for verdict in published(self.world, VERDICTS)]

    def close(self):
        async def close():
            self.writer.close()

        self.run(close())


@pytest.fixture
def busy(kafka, monkeypatch):
    monkeypatch.setattr(pipelined_writer, "_SLOW_SECONDS", 60)  # a busy machine must not pass for slow events
    with filler(kafka) as made, closing(Busy(kafka, made)) as gate:
        yield gate


@pytest.mark.parametrize(("held", "sent"), [("ledger", ["ledger"]), ("verdicts", ["ledger", "verdicts"])])
def test_a_block_is_sent_only_when_the_verdicts_before_it_are_out(busy, held, sent):
    busy.log.topic = held
    assert busy.step(busy.burst()) == []
    busy.step_while_held(busy.burst())
    assert [topic for topic in busy.meanwhile if topic != "keys"] == sent
    assert busy.writer.next_offset == busy.first + 1200
    busy.step()
    assert busy.numbers() == list(range(busy.first + 1200))
    assert [verdict.sequence for verdict in busy.reported] == busy.numbers()[busy.first :]
    assert busy.writer.state == started(busy.world, busy.made.log).state
    busy.world.cli("replay")


def test_nothing_that_was_decided_after_a_lost_block_is_written(busy):
    busy.log.topic, first = "ledger", busy.burst()
    busy.step(first)
    busy.run(busy.made.writer.step(first[:1], busy.made.now))
    with pytest.raises(Overtaken):
        busy.step_while_held(busy.burst())
    with pytest.raises(Overtaken):
        busy.step()
    assert busy.log.appended.count("ledger") == 1
    assert busy.numbers() == list(range(busy.first + 1)) and not busy.reported


def test_verdicts_that_failed_in_flight_stop_the_writer_and_the_next_one_publishes_them(busy):
    busy.log.topic, busy.log.fault = "verdicts", LogUnavailable("down")
    busy.step(busy.burst())
    with pytest.raises(LogUnavailable):
        busy.step_while_held(busy.burst())
    assert started(busy.world, busy.made.log).state.size == busy.first + 600
    assert busy.numbers() == list(range(busy.first + 600))


def test_a_slow_flight_is_a_pause_after_which_the_ledger_is_checked(busy, monkeypatch):
    monkeypatch.setattr(pipelined_writer, "PAUSE_SECONDS", 0.2)
    busy.log.topic, busy.log.lost = "verdicts", lambda topic, record: topic == "ledger"
    busy.step(busy.burst())
    with pytest.raises(LedgerDamaged, match="changed or is gone"):
        busy.step_while_held(busy.burst())
    assert busy.log.appended.count("ledger") == 1


@pytest.mark.parametrize(("size", "decided_beside"), [(1, 1), (100_000, 0)])
def test_a_block_is_not_left_under_way_beside_slow_events(busy, monkeypatch, size, decided_beside):
    busy.log.topic, beside, last = "verdicts", [], busy.burst()
    ask = json.encode({"order": "o" * size, "amount": 1})
    records = busy.write([(Intent(scope="default", run="r", call=str(n), tool="refund"), ask) for n in range(4)])
    busy.step(last)

    def slowly(*args):
        beside.append(busy.writer._pending.is_running)
        monkeypatch.setattr(pipelined_writer, "_SLOW_SECONDS", 0.05)
        busy.log.let.set()
        time.sleep(0.1)
        return decide(*args)

    async def step():
        if not decided_beside:
            asyncio.get_running_loop().call_later(0.2, busy.log.let.set)
        await busy.writer.step(records, busy.made.now)

    monkeypatch.setattr(pipeline, "decide", slowly)
    busy.run(step())
    assert beside == [True] * decided_beside + [False] * (4 - decided_beside)


def test_slow_events_leave_the_event_loop_to_other_partitions(busy, monkeypatch):
    turns, seen = [], []

    async def step(records):
        stepping = asyncio.create_task(busy.writer.step(records, busy.made.now))
        while not stepping.done():
            turns.append(await asyncio.sleep(0))
        await stepping

    monkeypatch.setattr(pipeline, "decide", lambda *args: seen.append(len(turns)) or time.sleep(0.01) or decide(*args))
    busy.run(step(busy.burst()[:10]))
    assert len(set(seen)) == 10


def test_a_fault_while_a_batch_is_prepared_refuses_only_the_event_that_meets_it(busy, monkeypatch):
    monkeypatch.setattr(default_checks, "_prefilters", lambda protect: 1 / 0)
    busy.step(busy.write(islice(fill.runs(lambda: busy.made.now, calls=1, finish=False), 3)))
    assert [verdict.decision for verdict in busy.reported] == ["ALLOW", "BLOCK", "ALLOW"]


def test_a_new_limit_counts_the_calls_that_were_in_flight(busy):
    limited = fill.POLICY + "limits: [{name: all, tools: [refund], sum: args.amount, max: 28800, window: 1d}]\n"
    records = busy.burst()  # 240 refunds of 120
    records += busy.write([(PolicyChange(partition=0, replaces=1), json.encode(PolicySource(limited)))], busy.admin)
    ask = Intent(scope="default", run="r", call="c", tool="refund"), json.encode({"order": "o", "amount": 1})
    records += busy.write([(RunStart(scope="default", run="r"), b""), ask])
    busy.step(records)
    assert [verdict.decision for verdict in busy.reported] == ["ALLOW"] * 603 + ["BLOCK"]


def test_a_snapshot_holds_the_state_of_its_moment_and_holds_up_no_verdict(busy):
    busy.log.topic = "snapshots"
    for _ in range(5):
        busy.step(busy.burst())
    busy.step()
    eventually(lambda: "snapshots" in busy.log.appended)
    assert busy.log.appended.count("snapshots") == 1 and len(busy.reported) == 3000

    async def let_through():
        busy.log.let.set()
        await busy.writer._saving.finish()

    busy.run(let_through())
    restored = started(busy.world, busy.made.log, GATE)
    assert follower.SNAPSHOT_ENTRIES <= restored.state.size == restored.reader.head.size < 3000
    busy.run(restored.catch_up())
    assert restored.state == busy.writer.state


def test_a_snapshot_that_falls_due_in_flight_waits_until_the_state_is_level_with_the_ledger(busy):
    busy.step(busy.burst())
    busy.step()
    busy.log.topic = "ledger"
    busy.step(busy.burst())
    busy.step_while_held(busy.burst())
    busy.run(busy.writer._saving.finish())
    restored = started(busy.world, busy.made.log, GATE)
    assert restored.state.size == restored.reader.head.size == busy.first + 1800


def test_an_erasure_in_a_burst_replaces_both_snapshots_after_the_one_under_way(busy):
    busy.log.topic = "snapshots"
    for _ in range(3):
        busy.step(busy.burst())
    records = busy.burst()
    records += busy.write([(Erasure(scope="default", run=busy.reported[0].run), b"")], busy.admin)
    busy.step_while_held(records)
    slots = [record.key[-1:] for record in scan(busy.made.log, "checkpoints", 0) if record.key.startswith(b"snapshot")]
    assert slots == [b"a", b"b", b"a"]
    assert started(busy.world, busy.made.log, GATE).state == busy.writer.state
