"""Conditions, the types of arguments and results, and observe mode."""

import json
from hashlib import sha256

from tests.stored.sample import DAY, TOKEN

# Each condition, with an argument for which it holds. Those that follow it are refused.
CONDITIONS = {
    "mentions(run.request, args.v)": ["bob@corp.example", "bob@corp.ex"],
    'urls(args.v) == ["https://a.example/x", "www.b.example"]': ["see https://a.example/x, or www.b.example."],
    'hosts(args.v).all(h, h.endsWith(".example"))': ["https://A.example:8/x b.example", "a.example and notes.md"],
    'emails(args.v) == ["ann@a.example"]': ["write to <ann@a.example>.", "ann@a.example, bob@b.example"],
    'host(args.v) == "xn--bcher-kva.example"': ["https://B\u00fccher.example./a", "https://a.example\\@b.example", "["],
    f'digest(args.v) == "{sha256(json.dumps({"a": [1]}, separators=(",", ":")).encode()).hexdigest()}"': [{"a": [1.0]}],
    'args.v.trim().lowerAscii().split(",")[1].replace("b", "c").upperAscii() == "C"': [" A,B ", "a"],
    'args.v.matches("^o-[0-9]+$") && args.v.startsWith("o") && args.v.contains("-")': ["o-17", "o-x", "o\0"],
    'args.v.substring(1, 3) + args.v.charAt(0) == "bca" && args.v.indexOf("c") == 2': ["abcd", "ab"],
    "args.v * 2 + 0.5 > 4 && 10 / args.v >= 1": [2, 2.5, 1, 2**64],
    "10 % int(args.v) == 0": [5, 0],
    'args.v.map(k, k).join("") == "ab" && args.v.exists_one(k, args.v[k] == 1)': [{"b": 1, "a": 2}],
    "size(args.v.filter(n, n > 1)) == 2 ? args.v.exists(n, n == 3) : false": [[1, 2, 3], [1]],
    "args.v.all(a, args.v.all(b, args.v.all(c, a + b + c >= 0)))": [[1, 2], [0] * 30],
    'timestamp(args.v) + duration("24h") < now': ["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z", "soon"],
    "has(args.v.k) && args.v.k == null": [{"k": None}, {}],
    '[run.id, run.principal, run.actor, run.on_behalf_of, run.purpose, run.target] == args.v && "agent" in run.roles': [
        ["conditions", "bot", "bot", "", "support", "t-1"]
    ],
}

TYPES = """
version: 1
name: types
principals: {bot: [agent]}
tools:
  short:
    effect: read
    args:
      s?: &text {type: string, pattern: "^[a-z]+$", maxLength: 4}
      i?: {type: integer, minimum: 1}
      n: number?
      b?: boolean
      d?: decimal
      e?: {type: string, enum: [no, 010]}
      o?: {name: string, team: string | null}
      l?: {type: list, items: {<<: *text, maxLength: 2}}
      m?: {type: object, values: integer}
      f?: {type: object, fields: {type: string}}
      any?: object
  full:
    effect: read
    schema:
      type: object
      properties: {n: {$ref: "#/$defs/even"}, price: {x-callgate: {type: decimal}}}
      required: [n]
      $defs: {even: {type: integer, multipleOf: 2}}
    result_schema: {type: object, properties: {n: {type: integer}}, required: [n]}
    target: result.n == args.n
  in_json: {effect: read, parse: json, returns: {id: string}}
  in_yaml: {effect: read, parse: yaml, returns: {id: string}}
rules:
  - allow: [short, full, "in_*"]
"""

OBSERVED = """
version: 1
name: observed
principals: {bot: [agent], dana: [finance]}
runs: {idle: 1w}
tools:
  pay: {effect: write, args: {amount: integer, note?: string}, returns: string}
rules:
  - {allow: [pay], when: args.amount < 100}
  - {approve: [pay], when: args.amount > 10, by: finance}
limits:
  - {tools: [pay], max: 2, window: 1h}
"""


def play(sample):
    conditions(sample)
    types(sample.scope("types", TYPES))
    scope = sample.scope("observed", OBSERVED + f"observe: {{tools: [pay], until: {sample.date(2 * DAY)}}}\n")
    run = scope.run("observed")
    for args in ({"amount": 1}, {"amount": 50}, {"amount": 500}, {"amount": 2}, {"amount": 3, "note": TOKEN}):
        run.call("pay", args)
    run.call("pay", {"amount": "four"}, 4)
    sample.wait(3 * DAY)
    run.ask("pay", {"amount": 500})
    run.end()


def conditions(sample):
    tools = {f"c{number}": condition for number, condition in enumerate(CONDITIONS)}
    policy = {
        "version": 1,
        "name": "conditions",
        "principals": {"bot": ["agent"]},
        "tools": {tool: {"effect": "read", "args": {"v": "any"}} for tool in tools},
        "rules": [{"allow": [tool], "when": condition} for tool, condition in tools.items()],
    }
    about = {"request": "Write to bob@corp.example, please.", "target": "t-1"}
    run = sample.scope("conditions", json.dumps(policy)).run("conditions", about=about, purpose="support")
    for tool, condition in tools.items():
        for value in CONDITIONS[condition]:
            run.ask(tool, {"v": value})
    run.end()


def types(scope):
    run = scope.run("types")
    good = {"s": "ab", "i": 1.0, "n": 1, "b": True, "d": "0.10", "e": "010", "o": {"name": "a", "team": None}}
    run.ask("short", good | {"l": ["ab"], "m": {"a": 1}, "f": {"type": "a"}, "any": {}})
    bad = {"s": "A", "i": 0, "n": "1", "d": "1e", "e": False, "o": {"name": "a"}, "l": ["abc"], "extra": 1}
    for name, value in bad.items():
        run.ask("short", {name: value})
    run.ask("full", {"n": 3})
    run.ask("full", {})
    for result in ({"n": 2}, {"n": 4}, {"n": "2"}):
        run.call("full", {"n": 2, "price": "1.5"}, result)
    blocks = {"content": [{"type": "text", "text": '{"id": "a", "more": 1}'}]}
    for result in (blocks, {"content": [], "structuredContent": {"id": 1}}, "id: a"):
        run.call("in_json", {}, result)
    run.call("in_yaml", {}, "id: a")
    run.end()
