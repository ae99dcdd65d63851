"""A history with some of everything in it, for the audit tools to work on."""

import contextlib

import pytest

from callgate import ApprovalPending, NotPermitted

POLICY = """
version: 1
name: desk
principals: {bot: [agent], aide: [agent], dana: [finance], uma: [agent], crm: [crm]}
facts:
  vips: {from: [crm]}
tools:
  find:
    effect: read
    args: {order: string}
    returns: {id: string, customer: string}
    records:
      orders: {key: result.id, value: result}
  refund: {effect: write, args: {order: string, amount: integer}}
  gift: {effect: write, args: {to: string}}
  note: {effect: write, args: {text: string}}
rules:
  - {allow: [find, note], roles: [agent]}
  - {name: looked-up, allow: [refund], roles: [agent], when: 'seen("orders", args.order)'}
  - {name: vips-only, allow: [gift], roles: [agent], when: 'seen("vips", args.to)'}
  - {name: large, approve: [refund], when: args.amount > 200, by: finance, within: 15m}
limits:
  - {name: per-order, tools: [refund], per: args.order, sum: args.amount, max: 700, window: 30d}
"""
PRIVATE = "Zebulon-Quartz"


def refused(world, run, tool, args):
    with pytest.raises(NotPermitted):
        world.call(run, tool, args)


def refund(world, run, order, amount, customer="c", id=None):
    world.call(run, "find", {"order": order}, {"id": order, "customer": customer})
    with contextlib.suppress(NotPermitted):
        return world.call(run, "refund", {"order": order, "amount": amount}, id=id)


def approved_refund(world, gate, name="first"):
    """A run whose every private part holds PRIVATE."""
    with gate.run("bot", id=name, request=f"Refund {PRIVATE}") as run:
        with pytest.raises(ApprovalPending) as held:
            refund(world, run, "o-1", 500, PRIVATE, id="big")
        gate.approver("dana").approve(held.value, note=f"I rang {PRIVATE}")
        world.call(run, "refund", {"order": "o-1", "amount": 500})
        with run.delegate("aide", tools=["note"]) as child:
            world.call(child, "note", {"text": PRIVATE})
        refused(world, run, "gift", {"to": PRIVATE})
    run.artifact()


def tell(world):
    """Approvals, delegations, facts, a freeze, a limit that is reached and a masked credential."""
    gate = world.connect(POLICY)
    approved_refund(world, gate)
    gate.source("crm").give("vips", "vera")
    gate.user("uma").delegate("bot", ttl="1h")
    with gate.run("bot", id="second", on_behalf_of="uma") as run:
        assert refund(world, run, "o-1", 150, id="fits")
        assert not refund(world, run, "o-1", 100, id="over")
        world.call(run, "gift", {"to": "vera"}, id="gift")
        gate.admin.freeze(gate.scope, tool="gift")
        refused(world, run, "gift", {"to": "vera"})
        gate.admin.unfreeze(gate.scope, tool="gift")
        refused(world, run, "note", {"text": "-----BEGIN " + "PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0B" * 4})
    run.artifact()
    return gate
