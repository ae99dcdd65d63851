"""The state that is left for a later version to carry on from. `test_carrying_on.py` does that."""

from tests.stored.sample import DAY

NONCE = b"of the running call"

POLICY = """
version: 1
name: left
principals: {bot: [agent], helper: [], temp: [agent], dana: [finance], erin: [finance], office: [registry]}
facts: {tickets: {from: [registry]}}
grant_ttl: 1d
tools:
  find: {effect: read, returns: {id: string, paid: boolean}, records: {orders: {key: result.id, value: result}}}
  refund: {effect: write, args: {order: string}}
  pay: {effect: write, args: {amount: decimal}, timeout: 1d}
  redeem: {effect: write, args: {ticket: string}, spends: {tickets: args.ticket}}
  wipe: {effect: destructive, args: {disk: string}}
  browse: {effect: read, labels: [untrusted]}
  file: {effect: write, args: {name: string}, resource: '"file/" + args.name'}
  send: {effect: write}
  sign: {effect: write}
  halted: {effect: read}
rules:
  - {allow: [find, pay, redeem, wipe, browse, file, send, halted], roles: [agent]}
  - {allow: [refund], when: 'seen("orders", args.order) && fact("orders", args.order).paid'}
  - {allow: [sign], roles: [finance], when: 'mentions(run.request, "sign")'}
  - {approve: [wipe], by: finance, quorum: 2, within: 7d}
  - {deny: [send], when: '"untrusted" in run.labels'}
limits:
  - {name: total, tools: [pay], sum: args.amount, max: 1000, window: 30d}
"""


def play(sample):
    scope = sample.scope("left", POLICY)
    for ticket in ("spent", "unspent"):
        scope.give("tickets", ticket)
    run = scope.run("finished")
    run.call("pay", {"amount": "300.25"}, id="paid")
    run.ask("pay", {"amount": 700}, "too-much")
    run.call("redeem", {"ticket": "spent"})
    run.end()

    run = scope.run("open")
    run.call("find", {}, {"id": "o-1", "paid": True})
    run.call("browse", {})
    run.call("file", {"name": "notes"})
    run.child("open-child", tools=["refund", "send"])
    run.ask("wipe", {"disk": "a"}, "one-vote").approve()
    run.ask("wipe", {"disk": "b"}, "approved").approve().approve("erin")
    run.ask("pay", {"amount": 100}, "granted")
    run.claim("pay", {"amount": 200}, "running", nonce=NONCE)

    scope.send("delegation", "dana", delegate="bot", tools=["sign"], ttl=7 * DAY)
    scope.run("for-dana", about={"request": "Please sign it"}, on_behalf_of="dana")
    scope.freeze(tool="halted")
    scope.add_key("temp")
    scope.revoke_key("temp")
