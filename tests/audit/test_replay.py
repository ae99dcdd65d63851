import json
import threading

import pytest
from msgspec.structs import replace

from callgate import ApprovalPending
from callgate.audit.replay import replay
from callgate.client.credentials import read_credentials
from callgate.clock import wall_clock
from callgate.log.protocol import scan
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS
from callgate.records.codec import encode
from callgate.records.events import Cancel
from callgate.records.times import HOUR
from tests.audit.story import POLICY, approved_refund, command, refund, rewrite, sql, statuses, tell, verified


def difference(world):
    return replay(world.connect().connection).difference


def test_an_honest_log_replays_and_says_what_it_could_not_decide(world):
    gate = tell(world)
    world.inject("events", (b"default", b"noise", b""))
    world.inject("ledger", (b"", b"noise", b""))
    scope, value, seal = world.message(gate, gate.signer("bot"), Cancel(scope="default", run="r", call="c"), b"{}")
    world.inject("events", (scope, value.replace(b"{}", b"[]"), seal))
    world.apply(POLICY + "  - {name: gifts, tools: [gift], max: 5, window: 1d}\n")
    with world.log() as log:
        world.inject("verdicts", next(scan(log, "verdicts", 0))[1:], (b"", b"noise", b""))
    gate.admin.freeze()
    report = json.loads(command(world, "replay", "--json"))
    skipped = {why: each["count"] for why, each in report["decisions"]["skipped"].items()}
    assert skipped == {"masked": 1, "unusable": 2, "opening-balance": 1}
    assert report["decisions"]["decided"] + 4 == report["verdicts"]["same"] == len(world.decoded_entries())
    assert report["artifacts"]["same"] >= 3


def test_it_works_while_a_gate_writes(world):
    gate, stop = world.connect(POLICY), threading.Event()

    def work():
        while not stop.is_set():
            with gate.run("bot") as run:
                refund(world, run, run.id, 1)

    reader, worker = world.connect().connection, threading.Thread(target=work)
    worker.start()
    try:
        reports = [replay(reader)]
        while reports[-1].entries < 100:
            reports.append(replay(reader))
            assert reports[-1].difference == ""
    finally:
        stop.set()
        worker.join()


@pytest.mark.parametrize("topic", ["ledger", "verdicts", "artifacts"])
def test_any_edited_dropped_or_swapped_record_is_found(embedded, topic):
    approved_refund(embedded, embedded.connect(POLICY))
    connection = embedded.connect().connection
    rows = sql(embedded, f"SELECT position, value, seal FROM {topic}")

    def put(position, value, seal):
        sql(embedded, f"UPDATE {topic} SET value = ?, seal = ? WHERE position = ?", value, seal, position)

    for (position, value, seal), other in zip(rows, [*rows[1:], None], strict=True):
        faults = [(value[:-1] + bytes([value[-1] ^ 1]), seal), (value, seal[:40] + bytes([seal[40] ^ 1]) + seal[41:])]
        # A topic's first verdict may have expired, and its last record may be still to come.
        if topic == "ledger" or (other and (position or topic == "artifacts")):
            faults.append((None, seal))
        for fault in faults:
            put(position, *fault)
            assert not replay(connection).ok, (position, fault)
        if other:
            put(position, *other[1:])
            put(other[0], value, seal)
            assert not replay(connection).ok, position
            put(*other)
        put(position, value, seal)
    assert replay(connection).ok


def test_a_lost_last_block_is_a_finding_by_its_verdict_or_its_checkpoint(embedded):
    tell(embedded)
    sql(embedded, "DELETE FROM ledger WHERE position = (SELECT max(position) FROM ledger)")
    assert "signed checkpoint" in embedded.cli("replay", status=1).stdout
    sql(embedded, "DELETE FROM checkpoints")
    assert "of verdicts shows that the ledger went on" in difference(embedded)


def test_expired_records_are_no_finding_but_a_hole_is(embedded):
    tell(embedded)
    sql(embedded, "DELETE FROM verdicts WHERE position < 5")
    sql(embedded, "DELETE FROM calls WHERE position < 3")
    report = replay(embedded.connect().connection)
    assert (report.ok, report.verdicts.expired, report.calls.expired) == (True, 5, 3)
    sql(embedded, "DELETE FROM calls WHERE position = 5")
    assert "record 5 of calls is missing" in difference(embedded)


@pytest.mark.parametrize(
    ("stream", "change"), [(VERDICTS, {"run": "x"}), (CALLS, {"args": b"{}"}), (ARTIFACTS, {"principal": "x"})]
)
def test_a_well_sealed_output_that_the_ledger_does_not_give_is_found(embedded, stream, change):
    tell(embedded)
    [(value, seal)] = sql(embedded, f"SELECT value, seal FROM {stream.topic} WHERE position = 1")
    false = encode(replace(stream.read(value), **change))
    [false_seal] = read_credentials(embedded.home.gate).signer().seal(stream.domain, [false])
    sql(embedded, f"UPDATE {stream.topic} SET value = ?, seal = ? WHERE position = 1", false, false_seal)
    assert f"record 1 of {stream.topic}: its" in difference(embedded)
    sql(embedded, f"UPDATE {stream.topic} SET value = ?, seal = ? WHERE position = 1", value, seal)
    embedded.inject(stream.topic, (b"", false, false_seal))
    assert "published twice, and differently" in difference(embedded)


@pytest.mark.parametrize(
    ("edit", "said", "aspects"),
    [
        (
            lambda e: replace(e, decision="ALLOW", state="running") if e.code == "limit-exceeded" else e,
            "of call over): its decision is 'ALLOW', but should be 'BLOCK'",
            ["ok", "not checked", "failed"],
        ),
        (lambda e: None if e.code == "limit-exceeded" else e, "was next", ["ok", "failed", "not checked"]),
        (lambda e: None if e.code == "expired" else e, "passes over the deadline", ["ok", "failed", "not checked"]),
        (
            lambda e: replace(e, principal="dana") if e.change("masked") else e,
            "was not signed by dana",
            ["ok", "not checked", "failed"],
        ),
    ],
)
def test_a_dishonest_gate_is_found_in_the_log_and_in_an_export(embedded, edit, said, aspects):
    gate = tell(embedded)
    with gate.run("bot") as run, pytest.raises(ApprovalPending):
        refund(embedded, run, "o-2", 300)
    embedded.connect(clock=lambda: wall_clock() + HOUR // 2).admin.freeze()
    assert difference(embedded) == ""
    rewrite(embedded, edit)
    assert said in difference(embedded)
    command(embedded, "export", "all", "--private")
    assert statuses(verified(embedded, "all", status=1)) == aspects


def test_values_that_are_gone_without_an_erasure_are_a_finding(embedded):
    tell(embedded)
    sql(embedded, "DELETE FROM keys WHERE CAST(key AS TEXT) LIKE 'default/second/%'")
    assert "no erasure is on record" in difference(embedded)
    command(embedded, "export", "all", "--private")
    assert statuses(verified(embedded, "all", status=1))[1] == "failed"
