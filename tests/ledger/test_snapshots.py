"""A snapshot only saves time: with it, without it or past a bad one, a processor reaches the same state."""

from itertools import islice

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from benchmarks.fill import runs
from callgate.ledger import follower as following
from callgate.ledger.follower import SNAPSHOT_ENTRIES, Follower
from callgate.log.protocol import scan
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.processors.gate.verdicts import GATE
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.records.codec import decode, encode
from callgate.records.ledger import Snapshot
from callgate.records.times import SECOND
from tests.support.expect import hold, works
from tests.worker.support import LARGE, POLICY, SMALL, Altered, filler, gate_signer, partition_ref, started

FOLDS = (GATE, CORRELATOR, ASSURANCE)
PRIVATE = "a-customer's-own-words"


def save_all(world, log):
    for processor in FOLDS:
        follower = started(world, log, processor, publishing=True)
        log.run(follower.catch_up())
        log.run(follower.save())


def fold_all(world, log, processor):
    """The state after every entry, and the outputs on the way."""
    outputs = []

    def step(*args):
        outputs.append(processor.step(*args))
        return outputs[-1]

    follower = Follower(log, partition_ref(world), replace(processor, step=step))
    log.run(follower.start())
    log.run(follower.catch_up())
    return follower.state, outputs


def without_snapshots(log):
    return Altered(log, lambda topic, record: topic == "snapshots")


def test_a_restart_equals_a_full_fold_and_no_value_is_stored_in_the_clear(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as finished:
        works(world, finished, "refund", SMALL)
    with gate.run("bot", request=PRIVATE) as run, world.log() as log:
        works(world, run, "find", {"order": PRIVATE}, {"id": PRIVATE})
        hold(world, run, "refund", LARGE | {"order": PRIVATE})
        save_all(world, log)
        gate.approver("dana").approve(gate.approver("dana").pending(wait=10)[0])
        works(world, run, "refund", LARGE | {"order": PRIVATE})
        works(world, run, "ship", {"order": PRIVATE})
        with gate.run("other") as short:
            works(world, short, "refund", SMALL)
        for processor in FOLDS:
            assert started(world, log, processor).reader.head.size > 0
            state, outputs = fold_all(world, log, processor)
            whole_state, whole_outputs = fold_all(world, without_snapshots(log), processor)
            assert state == whole_state
            assert any(outputs) and len(outputs) < len(whole_outputs) and outputs == whole_outputs[-len(outputs) :]
        assert PRIVATE.encode() in msgpack.encode(started(world, log, GATE).state)
        for topic in ("snapshots", "checkpoints", "keys", "ledger"):
            assert not any(PRIVATE.encode() in b"".join(record[1:]) for record in scan(log, topic, 0))


def test_a_bad_snapshot_is_passed_over_for_the_one_before(world):
    with filler(world) as made:
        log, sizes = made.log, []
        for _ in range(2):
            made.decide(islice(runs(lambda: made.now), 10))
            log.run(made.writer.save())
            sizes.append(made.writer.reader.head.size)
        [*_, newest] = (record for record in scan(log, "checkpoints", 0) if record.key.startswith(b"snapshot/gate"))
        snapshot, [*_, key] = decode(newest.value, Snapshot), scan(log, "keys", 0)
        older, last_block = snapshot.parts[0] - 1, made.writer.reader.position.last_offset
        assert started(world, log, GATE).reader.head.size == sizes[1]

        for gone in [("snapshots", snapshot.parts[0]), ("keys", key.offset), ("ledger", last_block)]:
            damaged = Altered(log, lambda topic, record, gone=gone: (topic, record.offset) == gone)
            assert started(world, damaged, GATE).reader.head.size == sizes[0], gone

        for changes, signer in [
            ({"digest": bytes(32)}, gate_signer(world)),
            ({"layout": b"another version's"}, gate_signer(world)),
            ({"parts": [older]}, gate_signer(world)),
            ({"parts": [10**6]}, gate_signer(world)),
            ({"partition": 1}, gate_signer(world)),
            ({}, Signer(SecretKey())),
            ({}, world.home.credentials().signer()),
        ]:
            value = encode(replace(snapshot, **changes))
            at = log.run(log.append("checkpoints", 0, [(newest.key, value, signer.seal("snapshot", [value])[0])]))
            compacted = Altered(log, lambda _, record, at=at: record.key == newest.key and record.offset < at.offset)
            assert started(world, compacted, GATE).reader.head.size == sizes[0], changes
            assert fold_all(world, compacted, GATE)[0] == made.writer.state


def test_a_start_reads_no_more_as_history_and_its_checkpoints_grow(world, monkeypatch):
    monkeypatch.setattr(following, "_SNAPSHOT_REST", 0)
    with filler(world, rate=20) as made:
        events, counts = runs(lambda: made.now, calls=1), []
        for rounds in (12, 48):
            for _ in range(rounds):
                made.decide(islice(events, 100))
                for _ in range(5):
                    made.log.run(made.writer.checkpoint())
            counting = Altered(made.log)
            restored = started(world, counting, GATE).reader.head.size
            assert made.writer.reader.head.size - restored < SNAPSHOT_ENTRIES
            counts.append(counting.counts["checkpoints"])
        assert made.log.run(made.log.end("checkpoints", 0)) > 300 and max(counts) < 150


def test_a_large_state_is_still_saved_every_ten_minutes(embedded, monkeypatch):
    monkeypatch.setattr(following, "_SNAPSHOT_REST", 0)
    monkeypatch.setattr(following, "_SNAPSHOT_BYTES_PER_ENTRY", 1)
    with filler(embedded) as made:
        events = runs(lambda: made.now, calls=0)
        made.decide(islice(events, 2500))
        first = started(embedded, made.log, GATE).reader.head.size
        assert made.writer.reader.head.size - first > SNAPSHOT_ENTRIES
        made.now += 600 * SECOND
        made.decide(islice(events, 2))
        assert started(embedded, made.log, GATE).reader.head.size == made.writer.reader.head.size


@pytest.mark.parametrize("processor", FOLDS, ids=lambda processor: processor.name)
def test_another_process_can_use_a_snapshot(embedded, processor):
    with filler(embedded) as made:
        made.decide(islice(runs(lambda: made.now), 15))
        save_all(embedded, made.log)
    code = f"""
        from callgate.ledger.follower import Follower
        from callgate.processors.assurance.processor import ASSURANCE
        from callgate.processors.correlator import CORRELATOR
        from callgate.processors.gate.verdicts import GATE
        follower = Follower(gate.connection.log, gate.connection.partition_ref(0), {processor.name.upper()})
        follower.log.run(follower.start())
        print(follower.reader.head.size)
    """
    assert embedded.python(code).communicate()[0].strip() == "17"
