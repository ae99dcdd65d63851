"""Corners of the client: odd values from callers and tools."""

import asyncio
from decimal import Decimal

import pytest

import callgate
from callgate import NotPermitted, ResultWithheld, UsageError

POLICY = """
version: 1
name: edges
principals: {bot: [agent], dana: [agent]}
tools:
  work: {effect: write}
  pay: {effect: write, args: {amount?: integer}}
rules:
  - allow: [work, pay]
  - {deny: [pay], when: has(args.amount) && args.amount > 100}
"""


def costing(cost):
    def body(_):
        callgate.current_call().cost = cost
        return "done"

    return body


def test_a_cost_with_many_decimals_is_rounded_and_the_result_comes_back(embedded):
    run = embedded.connect(POLICY).run("bot")
    for cost in (0.1 / 3000, Decimal(1) / 3, -0.0, 100, Decimal("12.50")):
        assert run.guard("work", {}, costing(cost)) == "done"
    recorded = [
        Decimal(change.value) for decoded in embedded.decoded_entries() if (change := decoded.entry.change("recost"))
    ]
    assert recorded == [Decimal("0.000033333333333333"), Decimal("0." + "3" * 18), 0, 100, Decimal("12.5")]


def test_a_cost_that_is_no_amount_withholds_the_result(embedded):
    run = embedded.connect(POLICY).run("bot")
    for cost in (-1, True, float("nan"), Decimal("1e20000"), "free"):
        with pytest.raises(ResultWithheld):
            run.guard("work", {}, costing(cost))
        assert embedded.last_code() == "bad-cost"


def test_defaults_are_judged_when_the_arguments_are_given_as_bytes(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool
    def pay(amount: int = 1000):
        return embedded.did("pay", amount)

    run = gate.run("bot")
    for refused in (b"{}", b'{"amount": 1, "amount": 2}', b"[]"):
        with pytest.raises(NotPermitted):
            run.call("pay", refused)
    run.call("pay", b'{"amount": 5}')
    assert embedded.effects() == [5]


def test_an_awaited_tool_that_raises_stop_iteration_fails_instead_of_hanging(embedded):
    run = embedded.connect(POLICY).run("bot")
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(run.aguard("work", {}, lambda _: next(iter([]))), 3))
    assert embedded.decoded_entries()[-1].entry.state == "failed"


def test_an_event_that_cannot_be_sent_is_refused_before_it_shares_a_batch(embedded):
    gate = embedded.connect(POLICY)
    many = [f"doc/{number:020}" for number in range(1000)]
    for options in ({"purpose": "\ud800"}, {"purpose": None}, {"resources": many}):
        with pytest.raises(UsageError), gate.run("bot", **options):
            pass
    with pytest.raises(UsageError, match="16 KiB"):
        gate.user("dana").delegate("bot", ttl="1h", resources=many)
    assert all(decoded.entry.decision == "ALLOW" for decoded in embedded.decoded_entries())
