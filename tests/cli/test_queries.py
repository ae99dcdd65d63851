"""`runs`, `explain` and `tail`."""

import json
import time

import pytest

from callgate import OutcomeUnknown, Refused
from callgate.client.credentials import read_credentials
from callgate.records.codec import decode, encode
from callgate.records.verdicts import Verdict
from tests.authoring.support import cli_of, is_plain
from tests.support.expect import hold, refused, works
from tests.support.world import eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance], bank: [bank]}
tools:
  look: {effect: read, args: {text: string}}
  pay: {effect: write, args: {amount: integer}, reporter: bank, reconcile: 1h}
  old: {effect: write}
rules:
  - {allow: [look, pay]}
  - {name: large, approve: [pay], when: args.amount > 100, by: finance, within: 15m}
  - {name: huge, deny: [pay], when: args.amount > 1000}
observe: {tools: [old], until: 2100-01-01}
"""
TOPICS = ("events", "verdicts", "ledger", "calls", "artifacts", "checkpoints")


def shown(world, *args, status=0):
    return json.loads(cli_of(world, *args, "--json", status=status).stdout)


def lose_track(_):
    raise OutcomeUnknown


def test_runs_explain_and_tail_tell_what_happened(world):
    gate = world.connect(POLICY)
    assert "no runs yet" in cli_of(world, "runs").stdout
    assert "nothing has been refused" in cli_of(world, "explain", status=2).stderr
    with gate.run("bot") as run:
        works(world, run, "pay", {"amount": 5}, id="small")
        refused(world, run, "pay", {"amount": 5000}, id="huge")
    run.artifact()

    [row] = shown(world, "runs")
    assert (row["id"], row["calls"], row["status"]) == (run.id, 2, "BLOCKED")
    calls = shown(world, "runs", run.id)["calls"]
    assert [(call["id"], call["state"]) for call in calls] == [("small", "succeeded"), ("huge", "blocked")]
    assert "there is no run" in cli_of(world, "runs", "other", status=2).stderr

    text = world.cli("explain").stdout
    assert text == cli_of(world, "explain", "huge").stdout
    assert all(part in text for part in ("denied (huge)", "5000", "policy.yaml, version 1"))
    assert shown(world, "explain", "small")["call"]["result"] == "done"

    last = json.loads(cli_of(world, "tail", "calls", "-n", 1, "--json").stdout)
    assert (last["id"], last["args"], last["state"]) == ("huge", {"amount": 5000}, "blocked")
    assert "denied" not in cli_of(world, "tail", "verdicts").stdout


def test_text_from_agents_stays_text(world):
    hostile = "\x1b[2J\x9b31m\r\u202e[red]\nFORGED line\x07"
    gate = world.connect(POLICY)
    with gate.run("bot", request=hostile) as run:
        works(world, run, "look", {"text": hostile}, hostile, id="a [b]")
        refused(world, run, hostile, {hostile: hostile}, id="tool")
        refused(world, run, "look", {"text": "x", hostile: 1}, id="field")
        gate.approver("dana").reject(hold(world, run, "pay", {"amount": 500}, id="held"), note=hostile)
        run.conclude(hostile)
    run.artifact()
    commands = [("runs",), ("runs", run.id), *(("tail", topic) for topic in TOPICS), ("policy", "propose")]
    commands += [("explain", call) for call in ("a [b]", "tool", "field", "held")] + [("explain", "tool", "--as-test")]
    for command in commands:
        for flags in ((), ("--json",)):
            text = cli_of(world, *command, *flags).stdout
            assert is_plain(text), command
            assert "\nFORGED" not in text, command
    assert "[red]" in cli_of(world, "explain", "a [b]").stdout


def test_stats_count_what_the_ledger_holds(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as clean:
        works(world, clean, "look", {"text": "x"})
        refused(world, clean, "pay", {"amount": 5000})
        gate.approver("dana").approve(hold(world, clean, "pay", {"amount": 500}))
        works(world, clean, "pay", {"amount": 500})
        gate.approver("dana").reject(hold(world, clean, "pay", {"amount": 600}))
        works(world, clean, "old", {})
    with gate.run("bot") as lossy, pytest.raises(OutcomeUnknown):
        lossy.guard("pay", {"amount": 1}, lose_track, id="lost")
    with pytest.raises(Refused):
        gate.source("bank").effect("pay")
    clean.artifact(), lossy.artifact()

    stats = shown(world, "runs", "--stats")
    assert (stats["verdict_before_dispatch"], stats["not_enforced"]) == ({"count": 3, "of": 4}, 1)
    assert [stats["time_to_approval"][key] for key in ("approved", "rejected", "expired")] == [1, 1, 0]
    assert (stats["unknown_outcomes"], stats["evidence_complete"]) == ({"count": 1, "of": 4}, {"count": 1, "of": 2})
    assert stats["replayed"]["count"] == stats["replayed"]["of"] == len(world.decoded_entries())
    assert "75% (3 of 4)" in cli_of(world, "runs", "--stats").stdout
    assert shown(world, "runs", "--stats", "--scope", "other")["verdict_before_dispatch"]["of"] == 0

    gate.admin.resolve(gate.scope, lossy.id, "lost", "failed")
    assert shown(world, "runs", "--stats")["unknown_outcomes"]["count"] == 0
    eventually(lambda: shown(world, "runs", "--stats")["evidence_complete"]["count"] == 2)


def test_time_to_approval_is_by_the_ledgers_clock(embedded):
    now = [time.time_ns() // 1000 - 3600 * 10**6]
    gate = embedded.connect(POLICY, clock=lambda: now[0])
    with gate.run("bot") as run:
        for seconds in (10, 300, 20):
            held = hold(embedded, run, "pay", {"amount": 100 + seconds})
            now[0] += seconds * 10**6
            gate.approver("dana").approve(held)
        hold(embedded, run, "pay", {"amount": 999})
        now[0] += 16 * 60 * 10**6
    waits = shown(embedded, "runs", "--stats")["time_to_approval"]
    assert waits == {"approved": 3, "rejected": 0, "expired": 1, "median": 20, "p95": 300, "longest": 300}


def test_stats_report_a_replay_that_differs(embedded):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        works(embedded, run, "pay", {"amount": 5})
    with embedded.log() as log:
        record = log.run(log.read("verdicts", 0, 0))[-1]
    forged = decode(record.value, Verdict)
    forged.decision = "BLOCK"
    seal = read_credentials(embedded.home.gate).signer().seal("verdict", [encode(forged)])[0]
    embedded.inject("verdicts", (record.key, encode(forged), seal))
    assert shown(embedded, "runs", "--stats", status=1)["replay_difference"]


def test_explain_gives_notes_and_finds_calls_by_tool_and_run(embedded):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        gate.approver("dana").approve(hold(embedded, run, "pay", {"amount": 500}, id="yes"), note="agreed by phone")
        gate.approver("dana").reject(hold(embedded, run, "pay", {"amount": 600}, id="no"), note="too much")
        with pytest.raises(OutcomeUnknown):
            run.guard("pay", {"amount": 1}, lose_track, id="lost")
        gate.admin.resolve(gate.scope, run.id, "lost", "failed", note="not at the bank")
        refused(embedded, run, "look", {"note": "an agent's"}, id="first")
        refused(embedded, run, "pay", {"amount": 5000}, id="last")
    for call, note in {"yes": "agreed by phone", "no": "too much", "lost": "not at the bank"}.items():
        assert f'note: "{note}"' in cli_of(embedded, "explain", call).stdout
        assert note in [entry["note"] for entry in shown(embedded, "explain", call)["entries"]]
    assert "note: " not in cli_of(embedded, "explain", "first").stdout
    assert "Also refused in this run: look (schema)." in cli_of(embedded, "explain").stdout
    assert shown(embedded, "explain", "pay")["call"]["id"] == "last"
    assert "call first of look" in cli_of(embedded, "explain", run.id).stdout
    assert "callgate runs" in cli_of(embedded, "explain", "other", status=2).stderr
