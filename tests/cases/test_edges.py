"""Corners of the gate that take a long or unusual history to reach."""

import json
import os
from hashlib import sha256

import pytest

from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import LATE_SHARES, Assurance, assure
from callgate.processors.gate import state
from callgate.processors.gate.admission import open_records
from callgate.processors.gate.decide import decide
from callgate.processors.gate.evolve import evolve
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.times import HOUR, SECOND
from tests.support.expect import works

POLICY = """
version: 1
name: edges
principals: {bot: [agent], bank: [target], aide: [agent], worker: [runner]}
tools:
  read: {effect: read, args: {key: any}}
  pay: {effect: write, args: {key: any}, reconcile: 1m, reporter: target}
  ship: {effect: write, args: {key: any}, executor: runner}
rules:
  - allow: [read, pay, ship]
"""


@pytest.fixture
def gate():
    made = Simulation(PolicySource(POLICY), 1_800_000_000 * SECOND)
    made.send("bot", events.RunStart(run="r"))
    return made


def ask(gate, call, tool="read", key=1, run="r", claim=True):
    intent = events.Intent(run=run, call=call, tool=tool, nonce=os.urandom(16) if claim else b"")
    return gate.send("bot", intent, json.dumps({"key": key}).encode())


def report(gate, asked, status="succeeded"):
    result = events.Result(run=asked.run, call=asked.entry.call, nonce=asked.event.nonce, status=status)
    return gate.send("bot", result, b"null")


def claim(gate, run, call):
    return gate.send("worker", events.Execution(run=run, call=call, tool="ship", nonce=os.urandom(16)), b'{"key": 1}')


def test_every_grant_of_a_busy_gate_expires(gate):
    # Enough calls finish for the gate to tidy its timers when it sets the next one.
    for asked in [ask(gate, f"done-{number}") for number in range(1100)]:
        report(gate, asked)
    ask(gate, "left", claim=False)
    gate.advance(HOUR)
    states = {call.state for call in gate.state.scopes["default"].runs["r"].calls.values()}
    assert states == {"succeeded", "expired"}


def test_a_call_whose_effect_is_on_record_is_not_granted_again(gate):
    paid, twin = ask(gate, "paid", "pay", 1), ask(gate, "twin", "pay", 2)
    gate.send("bank", events.Effect(run="r", call="paid", tool="pay"))
    for asked in (paid, twin):
        report(gate, asked, "not_started")
    assert ask(gate, "paid", "pay", 1).entry.code == "already-answered"
    assert ask(gate, "twin", "pay", 2).entry.state == "running"


def test_an_old_report_that_is_published_again_takes_no_more_of_its_signers_budget(gate):
    gave_up = gate.send("bot", events.Result(run="r", call="c", nonce=b"n" * 16, status="not_started")).entry
    usage = dict(gate.state.usage)
    gate.advance(HOUR)
    gate.send("bot", events.RunStart(run="r"))
    [again] = open_records([(encode(events.Submission(gave_up.event, b"", b"")), gave_up.seal)])
    evolve(gate.state, decide(gate.partition_ref, gate.state, gate.state.size, again, gate.now))
    assert gate.state.usage == usage


def test_nothing_that_is_kept_of_a_blocked_call_confirms_a_guess_at_its_credential(gate):
    address = "postgres://app:" + "Tr0ub4dor9" + "@db.example.com/app"
    asked = ask(gate, "c", key=address)
    assert asked.entry.code == "credential"
    assert sha256(b"read\0" + json.dumps({"key": address}).encode()).digest()[:16] not in encode(asked.private)
    assert ask(gate, "c", key=address).entry.decision == "BLOCK"
    assert ask(gate, "c", key=1).entry.code == "call-id-reused"


def test_late_results_of_many_children_do_not_each_have_their_root_judged_again(gate):
    running = []
    for number in range(200):
        gate.send("bot", events.RunStart(run=f"child-{number}", parent="r", delegate="bot"))
        running.append(ask(gate, "c", run=f"child-{number}"))
    gate.send("bot", events.RunEnd(run="r"))
    for asked in running:
        report(gate, asked)
    state = Assurance()
    artifacts = [
        artifact for decoded in gate.decoded_entries if (artifact := assure(gate.partition_ref, state, decoded))
    ]
    of_root = [artifact for artifact in artifacts if artifact.run_id == "r"]
    assert len(of_root) <= LATE_SHARES + 2
    assert (of_root[0].verdict, of_root[-1].verdict) == ("FAIL", "PASS")


def test_erasing_a_child_leaves_its_open_root_working_for_a_gate_that_was_behind(embedded):
    behind = embedded.connect(POLICY).run("bot")
    works(embedded, behind, "read", {"key": 1})
    with embedded.connect().run("bot", id=behind.id).delegate("bot") as child:
        works(embedded, child, "read", {"key": 2})
    embedded.cli("erase", child.id)
    works(embedded, behind, "read", {"key": 3})
    embedded.cli("replay")


def test_a_policy_is_kept_only_while_a_run_needs_its_contract(gate):
    def apply(name):
        text = POLICY + f"contracts: [{{contract: {{name: {name}, requirements: {{requiredActions: [read]}}}}}}]"
        change = events.PolicyChange(partition=0, replaces=len(gate.state.scopes[""].policies))
        return gate.send(None, change, json.dumps({"text": text}).encode())

    for name in ("first", "second"):
        apply(name)
        gate.send("bot", events.RunStart(run=name))
    gate.send("bot", events.RunEnd(run="first"))
    gate.advance(HOUR)
    apply("third")
    state, needed = Assurance(), gate.state.scopes["default"].runs["second"].edition
    for decoded in gate.decoded_entries:
        assure(gate.partition_ref, state, decoded)
    assert set(gate.state.editions) == {needed}
    assert set(state.editions) == {needed, gate.state.scopes[""].policy_digest}


def test_what_a_delegate_asked_for_is_not_claimed_once_its_keys_are_revoked(gate):
    gate.send("bot", events.RunStart(run="child", parent="r", delegate="aide"))
    for call in ("before", "after"):
        asked = gate.send("aide", events.Intent(run="child", call=call, tool="ship"), b'{"key": 1}')
    assert claim(gate, "child", "before").entry.state == "running"
    gate.send(None, events.KeyChange(partition=0, key=key_of(asked.entry.seal), revoked=True))
    assert claim(gate, "child", "after").entry.code == "revoked"


def test_a_run_ends_only_after_what_its_child_submitted_and_allows_nothing_new_meanwhile(gate):
    for child in ("child", "sibling"):
        gate.send("bot", events.RunStart(run=child, parent="r", delegate="bot"))
    ask(gate, "c", "ship", run="child", claim=False)
    for run in ("child", "r"):
        gate.send("bot", events.RunEnd(run=run))
    assert ask(gate, "new", run="sibling").entry.code == "run-ended"
    claimed = claim(gate, "child", "c")
    assert claimed.entry.state == "running"
    gate.send("worker", events.Result(run="child", call="c", nonce=claimed.event.nonce, status="succeeded"), b"1")
    gate.advance(SECOND)
    assert not gate.state.scopes["default"].runs


@pytest.mark.parametrize(("hours", "state"), [(1, "running"), (3, "not_started")])
def test_a_call_that_never_started_keeps_its_approval_no_longer_than_any_other(hours, state):
    policy = POLICY + "  - {approve: [read], by: target}\napprovals: {resume_within: 2h}\n"
    gate = Simulation(PolicySource(policy), 1_800_000_000 * SECOND)
    gate.send("bot", events.RunStart(run="r"))
    gate.send("bank", events.Approval(run="r", call="c", hold=ask(gate, "c").entry.sequence, approve=True))
    report(gate, ask(gate, "c"), "not_started")
    gate.advance(hours * HOUR)
    assert ask(gate, "c").entry.state == state


def test_a_fault_in_loading_the_policy_refuses_calls_and_lets_an_admin_act(gate, monkeypatch):
    monkeypatch.setattr(state, "compiled", lambda payload: 1 / 0)
    del gate.state.scopes[""].loaded
    assert ask(gate, "c").entry.code == "internal-error"
    assert gate.send(None, events.Freeze(frozen=True)).entry.decision == "ALLOW"
