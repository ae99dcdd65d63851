"""A grant has one effect, an approval is not lost before it has, and no tool starts long after its claim."""

import asyncio
import time

import pytest

from callgate import Unavailable
from tests.support.expect import hold, refused, works
from tests.support.threads import behind_a_full_pool

POLICY = """
version: 1
name: once
principals: {bot: [agent], dana: [finance]}
grant_ttl: 1s
tools:
  pay: {effect: write, args: {amount: integer}}
  fetch: {effect: read, args: {}, labels: [untrusted]}
rules:
  - allow: [pay, fetch]
  - {deny: [fetch], when: '"untrusted" in run.labels'}
  - {approve: [pay], when: args.amount > 200, by: finance}
"""
PAY = """
@gate.tool
def pay(amount: int):
    return did("pay", {"amount": amount})
"""
LARGE = {"amount": 300}


def test_a_grant_has_one_effect_however_many_processes_hold_it(world):
    world.connect(POLICY.replace("1s", "60s")).admin  # noqa: B018
    program = """
with gate.run("bot"):
    grant = pay.request(5)
    children = []
    for _ in range(3):
        if not (child := os.fork()):
            children = None
            break
        children.append(child)
    try:
        pay.execute(grant)
    except callgate.MayHaveRun:
        pass
    if children is None:
        os._exit(0)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
"""
    assert world.python(PAY + program).wait(60) == 0
    assert world.effects() == [{"amount": 5}]


@pytest.mark.parametrize("end", ["os._exit(3)", "sys.exit(3)"])
def test_an_approval_outlives_a_holder_that_dies_before_it_executes(world, end):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        gate.approver("dana").approve(hold(world, run, "pay", LARGE))
    program = f'with gate.run("bot", id=sys.argv[1]):\n    pay.request(300)\n    {end}'
    assert world.python(PAY + program, run.id).wait(60) == 3
    time.sleep(1.1)  # longer than a grant lasts without an approval
    with world.connect().run("bot", id=run.id) as again:
        works(world, again, "pay", LARGE)
        hold(world, again, "pay", LARGE)  # and then it is spent


def test_an_approval_outlives_a_claim_that_came_too_late_to_use(embedded, monkeypatch):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        gate.approver("dana").approve(hold(embedded, run, "pay", LARGE))
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr("callgate.processors.gate.verdicts.FRESHNESS", 0)
            embedded.call(run, "pay", LARGE)
        works(embedded, run, "pay", LARGE)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("route", ["tool", "guard"])
def test_a_tool_that_waited_for_a_thread_is_decided_again(world, route, freeze):
    gate = world.connect(POLICY)

    @gate.tool
    def pay(amount: int):
        return world.did("pay", amount)

    async def main():
        async with gate.run("bot") as run:
            args = {"amount": 1}
            call = run.acall("pay", args) if route == "tool" else run.aguard("pay", args, lambda _: world.did("pay", 1))
            return await behind_a_full_pool(world, call, freeze), run

    outcome, run = asyncio.run(main())
    assert (str(outcome), world.effects()) == (("action not permitted", []) if freeze else ("done", [1]))
    assert [action.state for action in run.artifact().actions] == ["blocked" if freeze else "succeeded"]


def test_a_tool_that_waited_for_a_thread_is_not_stopped_by_its_own_label(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        assert asyncio.run(behind_a_full_pool(embedded, run.aguard("fetch", {}, lambda _: "page"), False)) == "page"
        refused(embedded, run, "fetch", {}, "denied")


def test_a_tool_that_is_slow_to_start_another_keeps_its_own_claim(embedded):
    gate = embedded.connect(POLICY)

    async def outer(_):
        await asyncio.sleep(0.15)
        return await run.aguard("pay", {"amount": 2}, lambda _: embedded.did("pay", 2))

    with gate.run("bot") as run:
        assert asyncio.run(run.aguard("pay", {"amount": 1}, outer)) == "done"
    assert "not_started" not in [each.entry.state for each in embedded.decoded_entries()]
