"""Approvers who are people."""

import threading
import time

import pytest

from callgate import ApprovalPending, Refused
from callgate.clock import wall_clock
from callgate.records.events import Approval
from callgate.records.times import DAY
from tests.support.expect import hold, refused, works
from tests.support.world import eventually

POLICY = """
version: 1
name: treasury
principals: {bot: [agent, finance], dana: [finance], erin: [finance], fay: [finance], gus: [sales]}
approvals: {pending: 3}
tools:
  pay: {effect: write, args: {amount: integer}}
  wire: {effect: write, args: {amount: integer}}
  quick: {effect: write}
rules:
  - {allow: [pay, wire, quick], roles: [agent]}
  - {approve: [pay], by: finance, within: 7d}
  - {approve: [wire], by: finance, quorum: 2}
  - {approve: [quick], by: finance, within: 1s}
"""
ONE = {"amount": 1}


def declined(approver, held, code):
    with pytest.raises(Refused) as refusal:
        approver.approve(held)
    assert refusal.value.code == code


def test_nobody_with_a_part_in_the_run_approves(world):
    gate = world.connect(POLICY)
    gate.user("erin").delegate("bot", ttl="1h")
    gate.user("erin").delegate("fay", ttl="1h")
    with gate.run("bot") as run:
        run.delegate("dana")
        held = hold(world, run, "pay", ONE)
        for name in ("bot", "dana"):
            declined(gate.approver(name), held, "self-approval")
        gate.approver("erin").approve(held)
        works(world, run, "pay", ONE)
    with gate.run("bot", on_behalf_of="erin") as run:
        held = hold(world, run, "pay", ONE)
        for name in ("erin", "fay"):
            declined(gate.approver(name), held, "self-approval")
        gate.approver("dana").approve(held)
        works(world, run, "pay", ONE)


def test_a_quorum_takes_different_qualified_approvers(world):
    gate = world.connect(POLICY)
    second_key = world.folder / "dana.json"
    second_key.write_bytes(gate.admin.add_key("dana", "default", ["approver"]).text())
    with gate.run("bot") as run:
        held = hold(world, run, "wire", ONE)
        assert gate.approver("dana").approve(held) == "held"
        declined(gate.approver("dana"), held, "already-approved")
        declined(world.connect(credentials=second_key).approver(), held, "already-approved")
        declined(gate.approver("gus"), held, "not-an-approver")
        [call] = gate.approver("dana").pending()
        declined(world.connect(scope="other").approver("erin"), call, "unknown-key")
        hold(world, run, "wire", ONE)
        assert gate.approver("erin").approve(held) == "approved"
        works(world, run, "wire", ONE)


def test_an_answered_or_expired_hold_cannot_be_approved(world):
    gate = world.connect(POLICY)
    dana = gate.approver("dana")
    with gate.run("bot") as run:
        calls = [dana.inbox.find(hold(world, run, "pay", {"amount": amount}).call) for amount in (1, 2)]
        calls.append(dana.inbox.find(hold(world, run, "quick", {}).call))
        gate.approver("erin").reject(calls[0])
        run.cancel(calls[1].id)
        time.sleep(1)
        for call in calls:
            declined(dana, call, "no-such-hold")
        refused(world, run, "pay", ONE)
        refused(world, run, "quick", {}, id=calls[2].id)
        again = hold(world, run, "quick", {})
        stale = Approval(run=run.id, call=again.call, hold=calls[2].hold, approve=True)
        assert world.send(gate, "dana", stale).decision == "BLOCK"
        dana.approve(again)
        works(world, run, "quick", {})


def test_an_approved_call_is_decided_again(world):
    gate = world.connect(POLICY)

    def approved(amount):
        gate.approver("dana").approve(hold(world, run, "pay", {"amount": amount}))
        return {"amount": amount}

    with gate.run("bot") as run:
        args = approved(1)
        world.apply(POLICY + "  - {deny: [pay], when: args.amount == 1}\n")
        refused(world, run, "pay", args, "denied")
        args = approved(2)
        gate.admin.freeze("default")
        refused(world, run, "pay", args, "frozen")
        gate.admin.unfreeze("default")
        args = approved(3)
        world.apply(POLICY + "  - {deny: [wire]}\n")
        works(world, run, "pay", args)
        args = approved(4)
        world.apply(POLICY + "  - {approve: [pay], by: sales}\n")
        gate.approver("gus").approve(
            eventually(lambda: hold(world, run, "pay", args) and gate.approver("gus").pending())[0]
        )
        works(world, run, "pay", args)
        world.apply(POLICY)
        args = approved(5)
        gate.admin.revoke_key(gate.signer("dana").key, "default")
        hold(world, run, "pay", args)


def test_retries_make_one_request_and_pending_ones_are_capped(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        assert len({hold(world, run, "pay", ONE, id=f"c{n}" if n % 2 else None).call for n in range(100)}) == 1
        hold(world, run, "pay", {"amount": 2})
        hold(world, gate.run("bot"), "pay", {"amount": 3})
        refused(world, run, "pay", {"amount": 4}, "too-many-pending")
        dana = gate.approver("dana")
        dana.approve(eventually(lambda: len(dana.pending()) == 3 and dana.pending())[0])
        hold(world, run, "pay", {"amount": 4})
        works(world, run, "pay", ONE, id="last")
        assert world.call(run, "pay", ONE, id="last") == "done"
    assert len(world.effects()) == 1


@pytest.mark.parametrize(("answer", "expect"), [("approve", works), ("reject", refused)])
def test_a_caller_can_wait(world, answer, expect):
    gate, dana = world.connect(POLICY), world.connect().approver("dana")
    gate.admin.keys()
    person = threading.Thread(target=lambda: getattr(dana, answer)(dana.pending(wait=20)[0]))
    person.start()
    with gate.run("bot", wait=30) as run:
        expect(world, run, "pay", ONE)
    person.join()


def test_waiting_ends_with_the_wait_or_the_hold(world):
    gate = world.connect(POLICY)
    with pytest.raises(ApprovalPending):
        world.call(gate.run("bot", wait=0.1), "pay", ONE)
    refused(world, gate.run("bot", wait=30), "quick", {})


def test_a_held_call_resumes_days_later_and_an_idle_run_is_closed(embedded):
    def after(days):
        return embedded.connect(clock=lambda: wall_clock() + days * DAY)

    gate = embedded.connect(POLICY)
    with gate.run("bot") as run, gate.run("bot", keep_open=True) as idle:
        held = hold(embedded, run, "pay", ONE)
    after(5).approver("dana").approve(held)
    later = after(9)
    with later.run("bot", id=run.id) as resumed:
        works(embedded, resumed, "pay", ONE)
    assert resumed.artifact().status == "COMPLETED"
    refused(embedded, later.run("bot", id=idle.id), "pay", ONE, "run-ended")
