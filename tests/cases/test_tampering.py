"""Records that somebody writes straight to a topic, gates that race, and a log that is down."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest
from msgspec import json
from msgspec.structs import replace

from callgate import LedgerDamaged, NotPermitted, OutcomeUnknown, Unavailable
from callgate.client.credentials import read_credentials
from callgate.clock import wall_clock
from callgate.ledger.reader import LedgerReader
from callgate.ledger.writer import GateWriter, Overtaken
from callgate.log.protocol import scan
from callgate.log.search import between
from callgate.policy.rulings import PolicySource
from callgate.proof.chain import propose
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.records.codec import decode, encode
from callgate.records.entries import read_cause
from callgate.records.events import (
    Approval,
    Execution,
    Gap,
    Intent,
    KeyChange,
    PolicyChange,
    RunEnd,
    RunStart,
    Submission,
    Unusable,
)
from callgate.records.ledger import BlockBody
from callgate.records.payload import MAX_PAYLOAD
from callgate.records.routing import key_of_run
from callgate.records.verdicts import Grant
from tests.support.expect import hold, refused, works
from tests.support.relay import Relay
from tests.support.world import World, eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance], one: [runner], two: [runner]}
tools:
  note: {effect: write, args: {text: any}}
  pay: {effect: write}
  ship: {effect: write, executor: runner}
rules:
  - allow: [note, pay, ship]
  - {approve: [pay], by: finance}
"""
NOTE = {"text": "x"}


def records(world, topic):
    with world.log() as log:
        return [(record.key, record.value, record.seal) for record in scan(log, topic, 0)]


def test_forged_approvals_and_blocks_count_for_nothing(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        call = gate.approver("dana").inbox.find(hold(world, run, "pay", {}).call)
        stranger, approval = (
            Signer(SecretKey()),
            Approval(scope="default", run=run.id, call=call.id, hold=call.hold, approve=True),
        )
        key, value, seal = world.message(gate, stranger, approval)
        as_dana = seal[:1] + gate.signer("dana").key + seal[33:]
        world.inject("events", (key, value, seal), (key, value, as_dana), (key, value, b""))
        assert [decoded.entry.code for decoded in world.decoded_entries()[-3:]] == ["unknown-key", "forged", "unsigned"]

        with world.log() as log:
            reader = LedgerReader(log, gate.connection.partition_ref(0))
            last = list(reader.blocks())[-1]
        block, _ = propose(gate.connection.trust, reader.head, BlockBody(last.body.entries[:1], [b""], []), 99)
        admin, real = gate.connection.credentials.signer(), read_credentials(world.home.gate).signer()
        for signer in (stranger, admin, Signer(SecretKey(), real.certificate)):
            world.inject("ledger", (b"", block, signer.seal("block", [block])[0]))
        world.inject("ledger", (b"", block, real.seal("verdict", [block])[0]), (b"", b"noise", b""))
        hold(world, run, "pay", {})
        gate.approver("dana").approve(call)
        works(world, run, "pay", {})


def test_a_forged_or_replayed_verdict_runs_nothing(broker, tmp_path):
    with closing(World(tmp_path, broker)) as world:
        gate = world.connect(POLICY)
        run = gate.run("bot")
        works(world, run, "note", NOTE)
        old, sent = records(world, "verdicts"), len(records(world, "events"))
        world.stop()

        def forge():
            event = read_cause(decode(eventually(lambda: records(world, "events")[sent:])[0][1], Submission).event)
            head = (event.deployment, 0, 99, event.time, event.id, gate.signer("bot").key, event.scope, event.run)
            value = encode(Grant(*head, event.call, event.tool, event.digest, event.nonce, 10**7))
            signers = (Signer(SecretKey()), gate.signer("bot"), gate.connection.credentials.signer())
            seals = [b"", old[-1][2], *(signer.seal("verdict", [value])[0] for signer in signers)]
            world.inject("verdicts", *old, *((key_of_run("default", run.id), value, seal) for seal in seals))

        forger = threading.Thread(target=forge)
        forger.start()
        gate.connection.timeout = 1
        with pytest.raises(Unavailable):
            world.call(run, "note", NOTE)
        forger.join()
        assert len(world.effects()) == 1
        gate.connection.timeout = 15
        world.start()
        works(world, run, "note", NOTE)
        eventually(lambda: list(gate.calls())[5:])
        states = [call.state for call in gate.calls()]
        assert states == ["running", "succeeded", "running", "not_started", "running", "succeeded"]


def test_readers_of_verdicts_drop_forgeries_and_repeats(world):
    gate = world.connect(POLICY)
    works(world, gate.run("bot"), "note", NOTE)
    old = records(world, "verdicts")
    world.inject("verdicts", *old, (old[-1][0], old[-1][1] + b"\0", old[-1][2]))
    world.restart()
    works(world, gate.run("bot"), "note", NOTE)
    assert [verdict.sequence for verdict in gate.verdicts()] == list(range(1, len(world.decoded_entries())))
    assert len(world.effects()) == 2


def test_old_and_foreign_control_events_change_nothing(world):
    gate = world.connect()
    admin, key = gate.connection.credentials.signer(), SecretKey()

    def policy(text, replaces, **how):
        return world.message(
            gate, admin, PolicyChange(partition=0, replaces=replaces), json.encode(PolicySource(text)), **how
        )

    loose, added = policy(POLICY, 0), KeyChange(scope="default", key=key.public, principal="bot", kinds=["agent"])
    registration = world.message(gate, admin, added)
    world.inject("events", loose, registration, policy(POLICY + "  - deny: [note]\n", 1))
    gate.admin.revoke_key(key.public, "default")
    world.inject(
        "events",
        loose,
        policy(POLICY, 0),
        policy(POLICY, 2, time=wall_clock() - 31 * 10**6),
        policy(POLICY, 2, time=wall_clock() + 40 * 10**6),
        policy(POLICY, 2, deployment=bytes(32)),
        policy("version: 1\nname: x\nrulez: []", 2),
        registration,
        world.message(gate, admin, added),
        world.message(gate, Signer(key), RunStart(scope="default", run="r")),
        world.message(gate, admin, KeyChange(scope="default", key=bytes(32), principal="bot", kinds=["agent"])),
    )
    assert [decoded.entry.code for decoded in world.decoded_entries()[-10:]] == [
        *("repeat", "replaced", "stale", "stale", "other-deployment", "bad-policy"),
        *("repeat", "revoked-key", "revoked-key", "bad-key"),
    ]
    refused(world, gate.run("bot"), "note", NOTE, "denied")
    world.inject("events", policy(POLICY, 2))
    works(world, gate.run("bot"), "note", NOTE)


def test_a_paused_gate_cannot_grant_what_the_new_one_spent(world):
    gate = world.connect(POLICY)
    run = gate.run("bot")
    call = run.submit("ship", {})
    claims = [Execution(scope="default", run=run.id, call=call, tool="ship", nonce=os.urandom(16)) for _ in "ab"]
    late = world.message(gate, gate.signer("two"), claims[1], b"{}")
    with world.log() as log:
        old = GateWriter(log, gate.connection.partition_ref(0), read_credentials(world.home.gate).signer())
        log.run(old.start())
        assert isinstance(world.send(gate, "one", claims[0], b"{}"), Grant)
        world.inject("events", late)
        # It wakes up, and happens to see only the second claim.
        seen = log.run(between(log, "events", 0, old.next_offset + 1, old.next_offset + 2))
        with pytest.raises(Overtaken):
            log.run(old.step(seen, wall_clock()))
    works(world, run, "note", NOTE)
    world.restart()
    works(world, gate.run("bot", id=run.id), "note", NOTE)
    assert [v.nonce for v in gate.verdicts() if isinstance(v, Grant) and v.call == call] == [claims[0].nonce]


def test_a_repeated_block_is_harmless_and_one_out_of_order_halts(world):
    gate = world.connect(POLICY)
    works(world, gate.run("bot"), "note", NOTE)
    world.inject("ledger", *records(world, "ledger"))
    works(world, gate.run("bot"), "note", NOTE)
    world.stop()
    signer = read_credentials(world.home.gate).signer()
    with world.log() as log:
        reader = LedgerReader(log, gate.connection.partition_ref(0))
        body = list(reader.blocks())[-1].body
        beyond, _ = propose(gate.connection.trust, reader.head.after(body, 0), body, 0)
        world.inject("ledger", (b"", beyond, signer.seal("block", [beyond])[0]))
        with pytest.raises(LedgerDamaged, match="missing or changed"):
            log.run(GateWriter(log, gate.connection.partition_ref(0), signer).start())


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE ledger SET value = CAST(substr(value, 1, 99) || 'x' || substr(value, 100) AS BLOB) WHERE position = 3",
        "DELETE FROM ledger WHERE position = 3",
        "DELETE FROM ledger WHERE position = (SELECT max(position) FROM ledger)",
        "UPDATE ledger SET position = 99 WHERE position = 3",
    ],
    ids=["edited", "dropped", "cut", "reordered"],
)
def test_nothing_runs_on_a_damaged_ledger(embedded, damage):
    with embedded.connect(POLICY).run("bot") as run:
        works(embedded, run, "note", NOTE)
    embedded.restart()
    with closing(sqlite3.connect(embedded.home.path / "log.db")) as db, db:
        db.execute(damage)
    with pytest.raises(Unavailable) as failure:
        embedded.call(embedded.connect().run("bot"), "note", NOTE)
    assert isinstance(failure.value.__cause__, LedgerDamaged)
    assert len(embedded.effects()) == 1


def test_every_bad_record_is_accounted_for_and_the_stream_goes_on(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        bot = gate.signer("bot")

        def intent(payload, **fields):
            event = Intent(**{"scope": "default", "run": run.id, "call": os.urandom(4).hex(), "tool": "note"} | fields)
            return world.message(gate, bot, event, payload)

        key, value, seal = intent(b'{"text":1}')
        own = encode(Gap(5))
        bad = {
            "unreadable": [
                (b"", b"", b""),
                (key, os.urandom(100), seal),
                (key, value[:-3], seal),
                (key, value + b"x", seal),
                (key, encode(Submission(own, b"", b"")), bot.seal("event", [own])[0]),
                intent(b"{}", trace="x" * 20_000),
            ],
            "forged": [(key, value, seal[:-1]), (key, value, bot.seal("verdict", [value])[0])],
            "wrong-payload": [(key, value.replace(b'"text":1', b'"text":2'), seal)],
            "bad-scope": [intent(b"{}", scope="a/b"), intent(b"{}", scope="")],
            "bad-name": [intent(b"{}", call="\x1b[2J")],
            "bad-payload": [
                intent(b'{"text":"%s"}' % (b"x" * MAX_PAYLOAD)),
                intent(b'{"text":%s}' % (b"[" * 64 + b"]" * 64)),
                intent(b"[" * 100_000),
                intent(b'{"text":"\xff"}'),
            ],
        }
        world.inject("events", *(message for messages in bad.values() for message in messages))
        expected = [code for code, messages in bad.items() for _ in messages]
        decoded_entries = world.decoded_entries()
        assert [decoded.entry.code for decoded in decoded_entries[-len(expected) :]] == expected
        assert [decoded.entry.offset for decoded in decoded_entries] == list(range(len(decoded_entries)))
        assert all(len(encode(each.entry)) < 150 for each in decoded_entries if isinstance(each.event, Unusable))
        works(world, run, "note", b'{"text":%s}' % (b"[" * 63 + b"]" * 63))


def test_the_largest_payload_works_and_a_larger_one_is_refused_clearly(world):
    with world.connect(POLICY).run("bot") as run:
        text = "a " * (MAX_PAYLOAD // 2 - 6)
        assert run.guard("note", {"text": text}, lambda args: args["text"]) == text
        with pytest.raises(NotPermitted) as refusal:
            world.call(run, "note", {"text": text + "aa"})
        assert "limit is 8 MiB" in refusal.value.__notes__[0]
    assert [action.state for action in run.artifact().actions] == ["succeeded", "blocked"]


def test_a_misrouted_event_is_refused_and_a_wide_command_reaches_every_partition(broker, tmp_path):
    with closing(World(tmp_path, broker, partitions=3)) as world:
        world.apply(POLICY)
        gate = world.connect()
        for scope in ("a", "b", "c", "d"):
            works(world, world.connect(scope=scope).run("bot"), "note", NOTE)
        assert len({gate.connection.partition(scope) for scope in "abcd"}) > 1
        wrong = (gate.connection.partition("default") + 1) % 3
        start = world.message(gate, gate.signer("bot"), RunStart(scope="default", run="r"))
        copy = world.message(gate, gate.connection.credentials.signer(), PolicyChange(partition=wrong - 1, replaces=1))
        world.inject("events", start, copy, partition=wrong)
        assert [decoded.entry.code for decoded in world.decoded_entries(wrong)[-2:]] == ["wrong-partition"] * 2


def test_offsets_that_held_no_record_are_accounted_for(embedded):
    gate = embedded.connect(POLICY)
    run = gate.run("bot")
    works(embedded, run, "note", NOTE)
    with embedded.log() as log:
        log.run(log.append("events", 0, [(b"lost", b"x", b"")] * 3))
        log.forget("events", 0, b"lost")
    works(embedded, run, "note", NOTE)
    assert [decoded.event.count for decoded in embedded.decoded_entries() if isinstance(decoded.event, Gap)] == [3]


def test_nothing_runs_while_the_file_cannot_be_written_and_work_resumes(embedded, monkeypatch):
    monkeypatch.setattr("callgate.log.sqlite.database.PATIENCE", 0.2)
    gate = embedded.connect(POLICY)
    with (
        gate.run("bot") as run,
        closing(sqlite3.connect(embedded.home.path / "log.db", check_same_thread=False)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable):
            embedded.call(run, "note", NOTE)
        assert embedded.effects() == []
        other.rollback()
        with pytest.raises(OutcomeUnknown):
            run.guard("note", NOTE, lambda _: other.execute("BEGIN IMMEDIATE") and "done")
        other.rollback()
        works(embedded, run, "note", NOTE)
    assert [action.state for action in run.artifact().actions] == ["succeeded", "succeeded"]


def test_nothing_runs_while_the_broker_is_down_and_work_resumes(broker, tmp_path):
    with closing(World(tmp_path, broker)) as world, Relay(broker) as relay:
        made = world.connect(POLICY).admin.add_key("bot", "default", ["agent"])
        (tmp_path / "bot.json").write_bytes(replace(made, address=relay.address).text())
        gate = world.connect(credentials=tmp_path / "bot.json")
        with gate.run() as run:
            gate.connection.timeout = 1
            relay.cut()
            with pytest.raises(Unavailable):
                world.call(run, "note", NOTE)
            assert world.effects() == []
            relay.restore()
            gate.connection.timeout = 15
            works(world, run, "note", NOTE)
            gate.connection.timeout = 1
            with pytest.raises(OutcomeUnknown):
                run.guard("note", NOTE, lambda _: relay.cut())
            relay.restore()
            gate.connection.timeout = 15
        # The first claim may have been sent once the link was back, and then its withdrawal was too.
        assert [each.state for each in run.artifact().actions if each.state != "not_started"] == ["succeeded"] * 2


def test_a_salt_without_a_payload_is_not_kept_however_large(world):
    gate = world.connect(POLICY)

    def salted():
        key, value, seal = world.message(gate, gate.signer("bot"), RunEnd(scope=gate.scope, run="none"))
        return key, encode(Submission(decode(value, Submission).event, b"s" * 7 * 2**20, b"")), seal

    world.inject("events", salted(), salted(), salted())
    assert [(each.entry.code, each.private.salt) for each in world.decoded_entries()[-3:]] == [("unknown-run", b"")] * 3
    assert world.send(gate, "bot", RunStart(run="next")).decision == "ALLOW"
