"""Facts and limits, with limits that are added once there is a history."""

from tests.stored.sample import HOUR, MINUTE, TOKEN

FACTS = """
version: 1
name: facts
principals: {bot: [agent], office: [registry]}
facts: {tickets: {from: [registry]}}
tools:
  find:
    effect: read
    returns: {id: string, customer: string}
    records: {orders: {key: result.id, value: result}}
  list:
    effect: read
    records:
      tickets: {parse: json, each: result.rows, when: row.open == true, key: row.id, scope: scope, ttl: 1h}
  refund: {effect: write, args: {order: string, customer: string}}
  redeem: {effect: write, args: {tickets: any}, spends: {tickets: args.tickets}}
rules:
  - allow: [find, list, redeem]
  - allow: [refund]
    when: seen("orders", args.order) && fact("orders", args.order).customer == args.customer
"""

LIMITS = """
version: 1
name: limits
principals: {bot: [agent]}
tools:
  pay: {effect: write, args: {to: string, amount: decimal}, resource: '"account/" + args.to'}
  think: {effect: read, args: {tokens: integer}, cost: args.tokens * 0.001}
  look: {effect: read, cost: 0.5}
rules:
  - allow: [pay, think, look]
limits:
  - {name: each, tools: [pay], per: args.to, sum: args.amount, max: 0.3, window: 1h}
  - {name: spend, tools: [think, look], sum: cost, max: 1, window: 1h}
"""
MORE_LIMITS = """\
  - {name: count, tools: [pay], per: resource, when: args.amount > 0, max: 3, window: 1d}
  - {name: daily, tools: [think], sum: cost, max: 1.5, window: 1d}
"""


def play(sample):
    facts(sample, sample.scope("facts", FACTS))
    limits(sample, sample.scope("limits", LIMITS))


def facts(sample, scope):
    run, other = scope.run("learns"), scope.run("other")
    run.call("find", {}, {"id": "o-1", "customer": "ann"})
    for asker, order, customer in [(run, "o-1", "ann"), (run, "o-1", "bob"), (run, "o-2", "ann"), (other, "o-1", "a")]:
        asker.ask("refund", {"order": order, "customer": customer})
    rows = '{"rows": [{"id": 1, "open": true}, {"id": 2, "open": true}, {"id": 3, "open": false}]}'
    run.call("list", {}, rows)
    other.ask("redeem", {"tickets": [1, 2]}).cancel()
    other.call("redeem", {"tickets": 1})
    run.call("list", {}, rows)
    for tickets in (1, 3, [2, 2]):
        run.ask("redeem", {"tickets": tickets})
    scope.give("tickets", "1")
    run.call("redeem", {"tickets": 1})
    scope.give("tickets", "own", {"for": "other"}, run="other", ttl=MINUTE)
    run.ask("redeem", {"tickets": "own"})
    other.ask("redeem", {"tickets": "own"})
    scope.give("tickets", "forged", by="bot")
    scope.give("tickets", "secret", TOKEN)
    scope.send("fact", "office", {"value": 1}, name="tickets")
    sample.wait(2 * HOUR)
    run.ask("redeem", {"tickets": 2})
    run.end()
    other.end()


def limits(sample, scope):
    run = scope.run("spends")
    run.call("pay", {"to": "ann", "amount": 0.1})
    run.claim("pay", {"to": "ann", "amount": "0.2"}).give_up()
    run.claim("pay", {"to": "ann", "amount": "0.20"}).fail()
    for to, amount in [("ann", "0.01"), ("bob", -1), ("bob", "0.3")]:
        run.ask("pay", {"to": to, "amount": amount})
    run.call("think", {"tokens": 900}, cost="0.4")
    run.call("look", {})
    run.ask("think", {"tokens": 101})
    sample.wait(2 * HOUR)
    scope.apply(LIMITS.replace("0.3", "5") + MORE_LIMITS)
    run.call("pay", {"to": "ann", "amount": 1})
    run.ask("pay", {"to": "ann", "amount": 1})
    run.ask("pay", {"to": "ann", "amount": 0})
    run.call("think", {"tokens": 1000}, cost="1.05")
    sample.wait(2 * HOUR)
    run.ask("think", {"tokens": 100})
    run.end()
