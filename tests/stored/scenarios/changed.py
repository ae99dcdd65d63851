"""Cases in which the ruling of format 1 differs from later ones. Those of inspection are in the scope `drift`."""

from tests.stored.sample import DAY, HOUR, MINUTE, TOKEN

POLICY = """
version: 1
name: changed
principals: {bot: [agent], helper: [], dana: [finance]}
runs: {idle: 1w}
tools:
  nested: {effect: read, args: {a?: any}}
  list_banned:
    effect: read
    returns: {rows: [any]}
    records: {banned: {each: result.rows, key: row.email}}
  check:
    effect: read
    args: {to: string}
    returns: {bad: any}
    records: {banned: {key: args.to, when: result.bad > 0}}
  share:
    effect: read
    records: {friends: {key: result.friend, value: result, scope: scope}, foes: {key: result.foe, scope: scope}}
  repeat:
    effect: read
    records:
      one: {key: result.keys, value: result.text}
      two: {key: result.keys, value: result.text}
      three: {key: result.keys, value: result.text}
  mail: {effect: write, args: {to: string}}
  invite: {effect: write, args: {to: string}}
  greet: {effect: write, args: {to: string}}
  load: {effect: read}
  store: {effect: write, args: {text: string}}
  pay: {effect: write, args: {amount: integer}}
  once: {effect: read, labels: [used]}
rules:
  - allow: [nested, list_banned, check, share, repeat, mail, greet, load, store, pay, once]
  - {deny: [nested], when: has(args.a.k)}
  - {deny: [mail], when: 'seen("banned", args.to)'}
  - {allow: [invite], when: 'seen("friends", args.to)'}
  - {deny: [greet], when: 'seen("foes", args.to)'}
  - {approve: [pay], by: finance}
  - {deny: [once], when: '"used" in run.labels'}
"""

REFUSED = [
    "version: 2\nname: later\n",
    "version: 1\nname: misspelt\ntools: {a: {efect: read}}\n",
    "version: 1\nname: untyped\ntools: {a: {effect: read}}\nrules:\n  - {allow: [a], when: args.b + 1}\n",
    "version: 1\nname: look-alike\ntools:\n  a:\n\u00a0   effect: read\n    args: {}\n",
    "version: 1\nname: invisible\ntools:\u200b\n  a: {effect: read}\n",
    "version: 1\nname: half an emoji \ud83d\n",
]


def play(sample):
    scope = sample.scope("changed", POLICY)
    for policy in REFUSED:
        scope.offer(policy)
    run = scope.run("has")
    for args in ({}, {"a": None}, {"a": "text"}, {"a": {}}, {"a": {"k": 1}}):
        run.call("nested", args)
    run.end()
    lost_rows(scope)
    erased_facts(sample, scope)
    masks(scope)
    rejoining(scope)
    approvals(scope)
    run = scope.run("claimed-again")
    run.claim("once", {}).give_up().claim().report()
    run.end()


def lost_rows(scope):
    ann = {"to": "ann"}
    cases = {
        "bad-row": lambda run: run.call("list_banned", {}, {"rows": [{"email": "bob"}, {"name": "ann"}]}),
        "bad-condition": lambda run: run.call("check", ann, {"bad": "maybe"}),
        "withheld-list": lambda run: run.call("list_banned", {}, {"rows": "none"}),
        "withheld-answer": lambda run: (run.call("check", ann, {"bad": 0}), run.call("check", ann, {})),
        "oversize": lambda run: run.call("list_banned", {}, {"sha256": "0" * 64}, oversize=9 << 20),
        "resolved": lambda run: run.claim("list_banned", {}).lose().resolve("succeeded"),
        "too-large": lambda run: run.call("repeat", {}, {"keys": [0] * 1700, "text": "x" * 3600}),
    }
    for name, lose_rows in cases.items():
        run = scope.run(name)
        lose_rows(run)
        run.call("mail", ann)
        if name == "bad-row":
            run.call("list_banned", {}, {"rows": []})
            run.call("mail", ann)
        run.end()


def erased_facts(sample, scope):
    run = scope.run("erased", about={"request": "Forget me afterwards"})
    child = run.child("erased-child")
    child.call("share", {}, {"friend": "ann", "foe": "bob"})
    child.end()
    run.end()
    parent = scope.run("outlives-its-child")
    child = parent.child("erased-alone")
    child.call("load", {})
    child.end()
    for name in ("erased", "erased-alone"):
        sample.cli("erase", name, "--scope", scope.name)
    parent.end()
    run = scope.run("looks-up-erased")
    for tool, to in [("invite", "ann"), ("greet", "bob"), ("greet", "ann")]:
        run.call(tool, {"to": to})
    run.end()


def masks(scope):
    run = scope.run("shown-a-mask")
    run.call("load", {}, f"token = {TOKEN}")
    run.call("store", {"text": "a [masked] ball"})
    run.end()
    run = scope.run("remembers-a-mask")
    for text in ("a [masked] ball", 'api_key = "[masked]"'):
        run.call("store", {"text": text})
    run.end()


def rejoining(scope):
    run = scope.run("rejoined", about={"target": "t-1"}, ttl=HOUR)
    for target, ttl in [("t-1", 0), ("t-2", 0), ("t-1", MINUTE), ("t-1", DAY)]:
        scope.run(run.id, about={"target": target}, ttl=ttl)
    run.end()


def approvals(scope):
    run = scope.run("asked-and-repeated")
    call = run.ask("pay", {"amount": 1}).approve().ask()
    run.claim("pay", call.args).report().cancel()
    call.cancel()
    run.end()
    run = scope.run("asked-and-ended")
    call = run.ask("pay", {"amount": 1}).approve().ask()
    run.end()
    call.execute().report()
    run.end()
    run = scope.run("given-up-and-repeated")
    call = run.ask("pay", {"amount": 1}).approve().claim().give_up()
    run.claim("pay", call.args).report().cancel()
    run.end()
