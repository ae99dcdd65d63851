"""A history with some of everything in it, and ways to audit and to falsify it."""

import contextlib
import io
import json
import sqlite3
import sys

import pytest
from msgspec.structs import replace

from callgate import ApprovalPending, NotPermitted
from callgate.cli.main import main
from callgate.client.credentials import read_credentials
from callgate.ledger.reader import LedgerReader
from callgate.proof.chain import Head, propose
from callgate.proof.trust import PartitionRef
from callgate.records.codec import decode, encode
from callgate.records.ledger import BlockBody, Entry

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


def command(world, *args, status=0):
    """The real command line in this process, which saves starting one. Returns what it printed."""
    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
        patch.setenv("CALLGATE_DIR", str(world.home.path))
        patch.chdir(world.folder)
        patch.setattr(sys, "argv", ["callgate", *map(str, args)])
        with pytest.raises(SystemExit) as done:
            main()
    printed = out.buffer.getvalue().decode()
    assert status in (None, done.value.code), printed
    return printed


def verified(world, file, *args, status=0):
    return json.loads(command(world, "verify", file, "--key", world.home.root_public, "--json", *args, status=status))


def statuses(result):
    return [result[aspect]["status"] for aspect in ("integrity", "completeness", "rederivation")]


def sql(world, statement, *values):
    with contextlib.closing(sqlite3.connect(world.home.path / "log.db")) as db, db:
        return db.execute(statement, values).fetchall()


def rewrite(world, edit):
    """What whoever holds the gate's key can do to an embedded log: sign another history, of the entries edited."""
    credentials = read_credentials(world.home.gate)
    trust, signer = credentials.trust(), credentials.signer()
    world.restart()
    with world.log() as log:
        blocks = list(LedgerReader(log, PartitionRef(trust, 0)).blocks())
        pairs = [pair for each in blocks for pair in zip(each.body.entries, each.body.private, strict=True)]
        edited = [(entry, private) for leaf, private in pairs if (entry := edit(decode(leaf, Entry)))]
        leaves = [encode(replace(entry, sequence=at)) for at, (entry, _) in enumerate(edited)]
        for topic in ("verdicts", "calls", "artifacts", "checkpoints", "ledger WHERE position > 0"):
            sql(world, f"DELETE FROM {topic}")
        body = BlockBody(leaves, [private for _, private in edited], [])
        value, _ = propose(trust, Head(0), body, blocks[-1].block.next_offset)
        log.run(log.append("ledger", 0, [(b"", value, signer.seal("block", [value])[0])]))
