"""Keys, policies and freezes, and the records that never reach a rule. The other scenarios use the keys made here."""

from examples.kafka import wire
from tests.stored.sample import DAY, KINDS, MINUTE, Key

DEFAULT = """
version: 1
name: default
principals: {bot: [agent], temp: [agent], narrow: [agent]}
tools:
  ping: {effect: read}
rules:
  - allow: [ping]
"""


def play(sample):
    everywhere = sample.scope("")
    for name in ("bot", "helper", "dana", "erin", "office", "worker"):
        everywhere.add_key(name)
    scope = sample.scope("admission")
    scope.run("before-any-policy")
    everywhere.apply(DEFAULT)
    bad_records(sample, scope)
    keys(sample, scope)
    policies(sample, everywhere)
    freezes(everywhere, scope)


def bad_records(sample, scope):
    def start(run, by="bot", **fields):
        return sample.record("run-start", by, {"request": "hello"}, **{"scope": scope.name, "run": run} | fields)

    value, seal = start("once")
    sample.put(value, b"")
    sample.put(value, seal[:40] + bytes(8) + seal[48:])
    sample.put(value, b"no seal")
    sample.put(b"no submission", seal)
    sample.put(b"", b"")
    sample.put(*start("too-long", purpose="p" * 17_000))
    own = wire.encode("gap", {"count": 1})
    sample.put(wire.encode("submission", {"event": own, "salt": b"", "payload": b""}), sample.key("bot").seal(own))
    sample.put(value.replace(b"hello", b"howdy"), seal)
    sample.put(value, seal, skip=3)
    sample.put(value, seal)
    sample.put(*start("old", time=sample.now() - MINUTE))
    sample.put(*start("early", time=sample.now() + MINUTE))
    sample.put(*start("elsewhere", deployment=bytes(32)))
    sample.put(*start("misnamed", scope="no scope"))
    sample.put(*start("strange", by="stranger"))
    sample.put(*sample.record("freeze", "admin", frozen=True, partition=7))
    sample.wait(2 * MINUTE)
    sample.put(value, seal)


def keys(sample, scope):
    scope.add_key("temp", custodian="a server")
    scope.add_key("narrow", ["approver"])
    scope.add_key("temp", principal="another")
    scope.add_key("weak", key=bytes(32))
    scope.add_key("kindless", [])
    scope.add_key("nameless", principal="")
    scope.add_key("mine", KINDS, by="bot")
    scope.run("wrong-kind", "narrow")
    scope.run("not-listed", "dana")
    sample.scope("other").run("other-scope", "temp")
    run = scope.run("revoked-key", "temp")
    scope.revoke_key("temp")
    run.ask("ping", {})
    scope.add_key("temp")

    # A scope's own admin, and a gate's key, which may sign no event.
    sample.cli("keys", "certify", "admin", "lead", "--scope", scope.name, "--out", "lead.json")
    sample.keys["lead"] = Key.read(sample.folder / "lead.json")
    sample.keys["gate"] = Key.read(sample.folder / "state/gate.json")
    (sample.folder / "lead.json").unlink()
    scope.add_key("hired", by="lead")
    sample.scope("other").add_key("hired", by="lead")
    scope.add_key("hired", by="gate")
    sample.scope("").revoke_key("lead")
    scope.add_key("too-late", by="lead")


def policies(sample, everywhere):
    everywhere.offer(DEFAULT, replaces=0)
    everywhere.offer(DEFAULT, by="bot")
    everywhere.control("policy-change", {"yaml": "version: 1"}, replaces=1)
    scope = sample.scope("expiring", DEFAULT + f"expires: {sample.date(2 * DAY)}\nruns: {{idle: 1w}}\n")
    run = scope.run("outlives-its-policy")
    run.call("ping", {})
    sample.wait(3 * DAY)
    run.ask("ping", {})
    run.end()


def freezes(everywhere, scope):
    run = scope.run("frozen")
    for where, what in [(scope, {}), (scope, {"tool": "ping"}), (everywhere, {"principal": "bot", "tool": "ping"})]:
        where.freeze(**what)
        run.ask("ping", {})
        where.freeze(False, **what)
    scope.control("freeze", frozen=False, replaces=0)
    scope.control("freeze", frozen=False, replaces=4, tool="never")
    run.call("ping", {})
    run.end()
