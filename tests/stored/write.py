"""Writes a new format's sample: `python -m tests.stored.write tests/stored/format-N.tar.gz`.

Old ones are never rewritten. The keys in a sample are made for it alone and guard nothing.
"""

import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import callgate
from callgate.audit.erase import erase
from callgate.audit.export import export
from callgate.audit.history import History
from callgate.audit.receipts import receipt
from callgate.client.admin import Admin
from callgate.policy.rulings import PolicySource
from callgate.records.exports import Selection

POLICY = """
version: 1
name: stored
principals: {bot: [agent], helper: [], dana: [finance], office: [registry]}
facts: {tickets: {from: [registry]}}
tools:
  find:
    {effect: read, args: {order: string}, returns: {id: string}, labels: [seen], records: {orders: {key: result.id}}}
  refund: {effect: write, args: {order: string, amount: decimal}}
  redeem: {effect: write, args: {ticket: string}, spends: {tickets: args.ticket}}
rules:
  - allow: [find, redeem]
  - {allow: [refund], when: 'seen("orders", args.order)'}
  - {approve: [refund], when: args.amount > 200, by: finance, within: 7d}
"""
LIMIT = "limits: [{name: total, tools: [refund], sum: args.amount, max: 1000, window: 30d}]\n"


def attempt(run, tool, args, result="done", id=None):
    with suppress(callgate.CallError):
        run.guard(tool, args, lambda _: result, id=id)


def live(gate, folder):
    admin = Admin(gate.connection)  # it protects no path, so none of this machine's is stored
    admin.apply(PolicySource(POLICY))
    gate.source("office").give("tickets", "t-1")
    gate.user("dana").delegate("bot", ttl="1d")
    for name, amount in (("erased", "50"), ("finished", "300.25")):
        with gate.run("bot", id=name, request=f"Refund the {name} order") as run:
            attempt(run, "find", {"order": name}, {"id": name, "note": "key ghp_" + "a1B2c3" * 6})
            attempt(run, "refund", {"order": name, "amount": amount}, id=f"{name}-refund")
            for call in gate.approver("dana").pending():
                gate.approver("dana").approve(call, note="checked")
                attempt(run, "refund", {"order": name, "amount": amount}, id=call.id)
            attempt(run.delegate("helper", tools=["redeem"]), "redeem", {"ticket": "t-1"})
        admin.apply(PolicySource(POLICY + LIMIT))
    admin.freeze(tool="find")
    admin.unfreeze(tool="find")
    with gate.run("bot", id="open") as run:
        attempt(run, "find", {"order": "o"}, {"id": "o"})
        attempt(run, "refund", {"order": "o", "amount": "400"}, id="held")

    history = History(gate.connection, folder)
    history.index.update()
    erase(history, "erased")
    history.index.update()
    export(gate.connection, folder / "log.export", Selection(private=True))
    (folder / "receipt.txt").write_bytes(receipt(history, history.find_call("finished-refund"), None).encode())
    history.index.close()


def anonymous(member):
    return None if member.name.endswith("-lock") else member.replace(uname="", gname="", uid=0, gid=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "x:gz") as archive:
        with callgate.connect(directory=Path(name, "state")) as opened:
            live(opened, Path(name))
        for part in ("state", "log.export", "receipt.txt"):
            archive.add(Path(name, part), part, filter=anonymous)
