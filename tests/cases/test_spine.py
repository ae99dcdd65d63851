"""One route to a tool. Each test stops something, and shows that its twin, which differs in one fact, works."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate import MayHaveRun, NotPermitted, OutcomeUnknown, Refused
from callgate.records.events import Approval, Execution, Intent, PolicyChange, Result
from callgate.records.verdicts import Grant
from tests.support.expect import hold, refused
from tests.support.world import eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], other: [agent], dana: [finance], one: [runner], two: [runner]}
tools:
  refund: {effect: write, args: {order: string, amount: integer}}
  cancel: {effect: write, args: {order: string, amount: integer}}
  price: {effect: read, args: {amount: number}}
  ship: {effect: write, args: {order: string}, executor: runner}
  slow: {effect: write, args: {order: string}, timeout: 300ms}
rules:
  - {allow: [refund, cancel, price, ship, slow], roles: [agent]}
  - {approve: [refund, cancel], when: args.amount > 200, by: finance, within: 15m}
"""
SMALL, LARGE = {"order": "o-1", "amount": 5}, {"order": "o-1", "amount": 500}
ORDER = b'{"order":"o-1"}'


def claim(world, gate, executor, run, call, args=ORDER, tool="ship"):
    return world.send(gate, executor, Execution(run=run.id, call=call, tool=tool, nonce=os.urandom(16)), args)


def test_only_a_declared_call_runs(world):
    with world.connect(POLICY).run("bot") as run:
        for tool, args, code in [
            ("delete", SMALL, "unknown-tool"),
            ("r\u0435fund", SMALL, "unknown-tool"),
            ("refund\n", SMALL, "unknown-tool"),
            ("refund", SMALL | {"force": True}, "schema"),
        ]:
            with pytest.raises(NotPermitted, match=r"^action not permitted") as refusal:
                world.call(run, tool, args)
            assert str(refusal.value) == "action not permitted"
            assert world.last_code() == code
        assert world.call(run, "refund", SMALL) == "done"
    assert world.effects() == [SMALL]


def test_an_unknown_caller_starts_nothing(world):
    with pytest.raises(NotPermitted), world.connect(POLICY).run("stranger"):
        world.did("anything")
    assert (world.effects(), world.last_code()) == ([], "unknown-principal")


def test_arguments_are_strict_json(world):
    with world.connect(POLICY).run("bot") as run:
        for tool, args in [
            ("refund", b'{"order":"o-1","amount":500,"amount":5}'),
            ("price", b'{"amount":NaN}'),
            ("price", {"amount": float("nan")}),
            ("price", b'{"amount":1e999}'),
            ("refund", {"order": "o-1", "amount": "500"}),
            ("price", b""),
            ("price", b"[]"),
        ]:
            with pytest.raises(NotPermitted):
                world.call(run, tool, args)
        world.call(run, "refund", b'{"amount":5,"order":"o-1"}')
    assert world.effects() == [SMALL]


def test_a_call_id_means_one_call(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        assert world.call(run, "refund", SMALL, result="first", id="c") == "first"
        with pytest.raises(NotPermitted):
            world.call(run, "refund", SMALL | {"amount": 6}, id="c")
        assert world.call(run, "refund", dict(reversed(SMALL.items())), result="second", id="c") == "first"
        with pytest.raises(MayHaveRun):
            world.call(world.connect().run("bot", id=run.id), "refund", SMALL, id="c")
    assert world.effects() == [SMALL]


def test_an_approval_is_for_the_call_that_the_approver_saw(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        hold(world, run, "refund", LARGE, id="c")
        [seen] = gate.approver("dana").pending(wait=10)
        assert (seen.tool, json.loads(seen.args)) == ("refund", LARGE)
        gate.approver("dana").approve(seen)
        for tool, args in [("refund", LARGE | {"amount": 900}), ("cancel", LARGE)]:
            with pytest.raises(NotPermitted):
                world.call(run, tool, args, id="c")
            hold(world, run, tool, args)
        world.call(run, "refund", LARGE, id="c")
        hold(world, run, "refund", LARGE)
    assert world.effects() == [LARGE]


def test_an_approval_answers_one_hold_of_one_run(world):
    gate = world.connect(POLICY)
    dana = gate.approver("dana")
    with gate.run("bot") as first, gate.run("bot") as second:
        early = world.send(gate, "dana", Approval(run=first.id, call="c", hold=0, approve=True))
        assert early.decision == "BLOCK"
        held = [hold(world, run, "refund", LARGE, id="c") for run in (first, second)]
        calls = eventually(lambda: len(dana.pending()) == 2 and dana.pending())
        dana.approve(calls[0])
        borrowed = world.send(gate, "dana", Approval(run=second.id, call="c", hold=calls[0].hold, approve=True))
        assert (borrowed.decision, borrowed.state) == ("BLOCK", "held")
        hold(world, second, "refund", LARGE, id="c")
        dana.approve(held[1])
        for run in (first, second):
            world.call(run, "refund", LARGE, id="c")
    assert world.effects() == [LARGE, LARGE]


def test_held_calls_get_their_own_answers_in_a_new_process(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        held = [hold(world, run, "refund", {"order": "o", "amount": amount}) for amount in (301, 302, 303)]
    dana = gate.approver("dana")
    dana.approve(held[2])
    dana.reject(held[0])
    world.restart()
    resumed = world.python(
        """
        with gate.run("bot", id=sys.argv[1]) as run:
            for amount in (301, 302, 303):
                try:
                    print(run.guard("refund", {"order": "o", "amount": amount}, lambda args: did("refund", args)))
                except callgate.CallError as error:
                    print(type(error).__name__)
        """,
        run.id,
    )
    assert resumed.communicate()[0].split() == ["NotPermitted", "ApprovalPending", "done"]
    assert world.effects() == [{"order": "o", "amount": 303}]


def test_one_grant_goes_to_one_executor(world):
    gate = world.connect(POLICY)
    clients = {name: world.connect() for name in ("one", "two")}
    with gate.run("bot") as run, ThreadPoolExecutor() as pool:
        refused(world, run, "ship", ORDER, "not-executor")
        call = run.submit("ship", ORDER)
        assert claim(world, gate, "bot", run, call).decision == "BLOCK"
        assert claim(world, gate, "one", run, call, b'{"order":"o-2"}').decision == "BLOCK"
        answers = list(pool.map(lambda name: claim(world, clients[name], name, run, call), clients))
        assert sorted(type(answer).__name__ for answer in answers) == ["Grant", "Verdict"]
        calls = {name: run.submit("ship", ORDER) for name in clients}
        assert all(isinstance(claim(world, clients[name], name, run, calls[name]), Grant) for name in clients)


def test_a_restart_forgets_no_grant_and_revives_none(world):
    gate = world.connect(POLICY)
    run = gate.run("bot")
    spent, unspent = run.submit("ship", ORDER), run.submit("ship", ORDER)
    assert isinstance(claim(world, gate, "one", run, spent), Grant)
    world.restart()
    assert claim(world, gate, "one", run, spent).decision == "BLOCK"
    assert isinstance(claim(world, gate, "one", run, unspent), Grant)


def test_a_claim_counts_by_the_gates_time(world):
    gate = world.connect(POLICY + "grant_ttl: 1s\n")
    run = gate.run("bot")
    before = gate.connection.transport.now()
    early, late = run.submit("ship", ORDER), run.submit("ship", ORDER)
    assert isinstance(claim(world, gate, "one", run, early), Grant)
    time.sleep(1.05)
    event = Execution(scope="default", run=run.id, call=late, tool="ship", nonce=os.urandom(16))
    world.inject("events", world.message(gate, gate.signer("one"), event, ORDER, time=before))
    entry = world.decoded_entries()[-1].entry
    assert (entry.decision, entry.state) == ("BLOCK", "expired")


def test_a_claim_that_lands_after_its_guard_gave_up_is_not_granted(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        nonce = os.urandom(16)
        world.send(gate, "bot", Result(run=run.id, call="c", nonce=nonce, status="not_started"))
        late = world.send(gate, "bot", Intent(run=run.id, call="c", tool="slow", nonce=nonce), ORDER)
        assert (late.decision, world.last_code()) == ("BLOCK", "claim-withdrawn")
        world.call(run, "slow", ORDER, id="c")
    assert len(world.effects()) == 1


def test_a_crash_after_the_effect_leaves_the_outcome_unknown(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        crash = """
            run = gate.run("bot", id=sys.argv[1])
            run.guard("slow", {"order": "o-1"}, lambda args: os._exit(len(did("slow"))), id="c")
        """
        assert world.python(crash, run.id).wait() == 4
        with pytest.raises(OutcomeUnknown):
            world.call(run, "slow", ORDER, id="c")
        eventually(lambda: [call for call in gate.calls() if call.state == "unknown"])
        for call in ("c", None):
            with pytest.raises(OutcomeUnknown, match="may have run"):
                world.call(run, "slow", ORDER, id=call)
    artifact = run.artifact()
    assert len(world.effects()) == 1
    assert ([action.state for action in artifact.actions], artifact.verdict) == (["unknown"], "FAIL")


def test_only_the_executors_own_result_counts_even_late(world):
    gate = world.connect(POLICY.replace("executor: runner", "executor: runner, timeout: 200ms"))
    with gate.run("bot") as run:
        call = run.submit("ship", ORDER)
        result = {"run": run.id, "call": call, "status": "succeeded"}
        assert world.send(gate, "one", Result(**result, nonce=b""), b"1").decision == "BLOCK"
        nonce = claim(world, gate, "one", run, call).nonce
        for stranger in ("two", "bot"):
            assert world.send(gate, stranger, Result(**result, nonce=nonce), b"1").decision == "BLOCK"
        eventually(lambda: [each for each in gate.calls() if each.state == "unknown"])
    first = run.artifact()
    an_hour_ago = gate.connection.transport.now() - 3600 * 10**6
    event = Result(**result, scope="default", nonce=nonce)
    world.inject("events", world.message(gate, gate.signer("one"), event, b"1", time=an_hour_ago))
    second = eventually(lambda: (latest := run.artifact()).sequence > first.sequence and latest)
    assert (first.verdict, second.verdict, second.supersedes) == ("FAIL", "PASS", first.sequence)


def test_an_ended_run_never_reopens(world):
    gate = world.connect(POLICY)
    for chosen in (None, "ticket-7"):
        with gate.run("bot", id=chosen) as run:
            with pytest.raises(NotPermitted):
                world.call(gate.run("other", id=run.id), "refund", SMALL)
            world.call(gate.run("bot", id=run.id), "refund", SMALL)
        with pytest.raises(NotPermitted):
            world.call(gate.run("bot", id=run.id), "refund", SMALL)
        with pytest.raises(NotPermitted):
            world.call(run, "refund", SMALL)
    assert len(world.effects()) == 2


def test_an_agents_key_can_neither_approve_nor_apply_a_policy(world):
    gate = world.connect(POLICY)
    path = world.folder / "dana.json"
    path.write_bytes(gate.admin.add_key("dana", "default", ["agent"]).text())
    with gate.run("bot") as run:
        held = hold(world, run, "refund", LARGE)
        with pytest.raises(Refused, match="approver"):
            world.connect(credentials=path).approver().approve(held)
        change = world.send(world.connect(credentials=path), None, PolicyChange(replaces=0), b'{"text":""}')
        assert (change.decision, world.last_code()) == ("BLOCK", "wrong-key")
        assert gate.approver("dana").approve(held) == "approved"
