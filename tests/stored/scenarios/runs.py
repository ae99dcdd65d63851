"""Starting, rejoining, delegating, revoking and ending runs, and the labels that they carry."""

from tests.stored.sample import DAY, HOUR, MINUTE

POLICY = """
version: 1
name: runs
principals: {bot: [agent], helper: null, temp: [], dana: [owner], erin: [privacy]}
aliases: {doc/mine: doc/team/dana}
runs: {idle: 2h}
tools:
  read: {effect: read, args: {doc: string}, resource: '"doc/" + args.doc'}
  save: {effect: write, args: {doc: string}, resource: '"doc/" + args.doc'}
  secret: {effect: read, labels: [sensitive]}
  release: {effect: write, clears: [sensitive]}
  send: {effect: write, timeout: 1d}
  sign: {effect: write}
rules:
  - {allow: [read, save], roles: [agent, owner], resources: [doc/team/*, doc/public]}
  - {allow: [read], purposes: [audit]}
  - {allow: [secret, release, send], roles: [agent]}
  - {allow: [sign], roles: [owner]}
  - {deny: [send], when: '"sensitive" in run.labels'}
  - {approve: [release], by: privacy}
"""


def play(sample):
    scope = sample.scope("runs", POLICY)
    starts(sample, scope)
    children(sample, scope)
    users(sample, scope)
    labels(scope)
    idle = scope.run("idle")
    idle.child("idle-child")
    idle.claim("send", {})
    for duration in (3 * HOUR, 2 * DAY, 31 * DAY, 60 * DAY):
        sample.wait(duration)
    scope.run("plain").end()


def starts(sample, scope):
    run = scope.run("plain", purpose="audit")
    for doc in ("anything", "../up"):
        run.ask("read", {"doc": doc})
    scope.run("plain")
    scope.run("plain", purpose="other")
    scope.run("plain", "dana")
    run.send("erasure", by="admin")
    run.end(by="admin")
    scope.run("plain")
    dated = f"run-{sample.now() // 1000:012x}{'0' * 12}"
    scope.run(dated).end()
    scope.run(dated)
    scope.run(f"run-{(sample.now() - DAY) // 1000:012x}{'0' * 12}")
    scope.run("")
    scope.run("bad-ttl", ttl=-1)
    scope.run("bad-payload", about={"unknown": 1})
    scope.run("no-parent", delegate="helper")


def children(sample, scope):
    run = scope.run("parent", ttl=HOUR)
    child = run.child("child", tools=["read", "save"], resources=["doc/mine/*"], read_only=True, ttl=MINUTE)
    child.call("read", {"doc": "mine/a"})
    for tool, args in [("read", {"doc": "public"}), ("read", {"doc": "x"}), ("save", {"doc": "mine/a"})]:
        child.ask(tool, args)
    for wider in ({"tools": ["sign"]}, {"tools": ["save"], "resources": ["doc/*"]}, {"ttl": DAY}, {"purpose": "audit"}):
        run.child("wider", **wider)
    run.child("narrow", tools=["read"]).ask("send", {})
    scope.add_key("temp")
    keyless = run.child("keyless", "temp")
    scope.revoke_key("temp")
    keyless.ask("send", {}, by="bot")
    sample.wait(2 * MINUTE)
    child.ask("read", {"doc": "mine/a"})
    run.revoke("admin")
    run.ask("send", {})


def users(sample, scope):
    scope.run("undelegated", on_behalf_of="dana")
    scope.send("delegation", "dana", delegate="bot", ttl=0)
    scope.send("delegation", "dana", delegate="bot", ttl=HOUR, tools=["send"])
    scope.send("delegation", "dana", delegate="bot", ttl=HOUR, tools=["sign", "read"], resources=["doc/team/*"])
    run = scope.run("for-dana", on_behalf_of="dana")
    run.call("sign", {})
    run.ask("send", {})
    run.ask("sign", {})
    scope.send("revocation", "bot", user="dana", delegate="bot")
    scope.send("revocation", "dana", user="dana", delegate="bot")
    scope.send("revocation", "admin", user="dana", delegate="bot")
    scope.send("delegation", "dana", delegate="bot", ttl=MINUTE)
    run = scope.run("outlasts-dana", on_behalf_of="dana")
    sample.wait(2 * MINUTE)
    run.ask("sign", {})
    run.revoke("dana")


def labels(scope):
    run = scope.run("labelled")
    run.call("secret", {})
    run.ask("send", {})
    run.call("save", {"doc": "public"})
    release = run.ask("release", {}).approve("erin")
    run.call("secret", {})
    release.claim().report()
    run.ask("send", {})
    run.ask("release", {}).approve("erin").claim().report()
    run.call("send", {})
    run.end()
    reader = scope.run("reads-labelled-data")
    reader.call("read", {"doc": "public"})
    reader.ask("send", {})
    reader.end()
