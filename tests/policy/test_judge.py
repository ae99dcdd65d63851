import json
from decimal import Decimal
from itertools import permutations

import pytest
from pydantic import BaseModel

from callgate.policy.resources import covers
from callgate.policy.rulings import RequiredApproval
from callgate.policy.screening import screen_arguments
from callgate.records.payload import mask
from tests.policy.support import AGENT, Run, codes, document, judge, policy

TOKEN = "ghp" + "_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"


def allowing(keys, rest="", **options):
    return policy(f"tools:\n  t: {{effect: read, {keys}}}\nrules: [{{allow: [t]}}]\n{rest}", **options)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"n": "500"}, 'args.n is "500"'),
        ({"n": True}, "args.n is true"),
        ({"n": 1.5}, "args.n is 1.5"),
        ({}, 'lacks the field "n"'),
        ({"n": 1, "m": 1}, 'undeclared field "m"'),
        ({"n": 1, "o": [{"a": "", "b": ""}]}, 'args.o[0] has the undeclared field "b"'),
        ({"n": 1, "d": "1\n"}, "args.d"),
        ({"n": "x" * 100_000}, "xxx..."),
        ([], "args is []"),
    ],
)
def test_arguments_must_fit(args, message):
    loaded = allowing("args: {n: integer, o?: [{a: string}], d: decimal?}")
    (reason,) = judge(loaded, args).refusals
    assert reason.code == "schema" and message in reason.message and len(reason.message) < 400
    assert codes(loaded, {"n": 1, "o": [{"a": ""}], "d": "1E+2"}) == []
    assert codes(loaded, {"n": 1}, tool="T") == ["unknown-tool"]


def test_a_generated_schema_is_closed_and_typed_at_every_depth():
    class Node(BaseModel):
        name: str
        below: "list[Node]" = []

    class Arguments(BaseModel):
        tree: Node | None
        free: dict[str, int] = {}

    loaded = policy(
        f"tools: {{t: {{effect: read, schema: {json.dumps(Arguments.model_json_schema())}}}}}\n"
        "rules: [{allow: [t], when: args.tree.name == 'a'}]"
    )
    assert codes(loaded, {"tree": {"name": "a", "below": [{"name": "b"}]}, "free": {"x": 1}}) == []
    assert codes(loaded, {"tree": {"name": "a", "below": [{"name": "b", "x": 1}]}}) == ["schema"]
    assert codes(loaded, {"tree": {"name": "a", "x": 1}}) == ["schema"]
    assert codes(loaded, {"tree": None}) == ["evaluation"]
    assert codes(allowing("schema: {type: object}"), {"x": 1}) == ["schema"]


def test_deny_beats_approve_which_never_grants_in_any_order():
    rules = [
        "{name: a, allow: [t], roles: [agent], when: args.n > 0}",
        "{name: b, approve: ['*'], by: finance, quorum: 2, within: 1s, when: args.n > 10 || args.n < 0}",
        "{name: c, deny: [t], when: args.n > 100}",
    ]
    for order in permutations(rules):
        loaded = policy(f"tools: {{t: {{effect: write, args: {{n: integer}}}}}}\nrules: [{', '.join(order)}]")
        assert (judge(loaded, {"n": 1}).rules, judge(loaded, {"n": 1}).needs) == (["a"], [])
        assert judge(loaded, {"n": 11}).needs == [RequiredApproval("b", "finance", 2, 1_000_000)]
        assert codes(loaded, {"n": -1}) == codes(loaded, {"n": 1}, roles=frozenset()) == ["no-allow"]
        (reason,) = judge(loaded, {"n": 101}).refusals
        assert (reason.code, reason.rule) == ("denied", "c") and "args.n = 101" in reason.message


def test_a_delegates_roles_restrict_but_never_allow():
    loaded = policy("""
        tools: {t: {effect: read}, u: {effect: read}}
        rules: [{allow: [t]}, {deny: [t], roles: [finance]}, {allow: [u], roles: [finance]}]
    """)
    both = AGENT | {"finance"}
    assert (codes(loaded, {}), codes(loaded, {}, all_roles=both)) == ([], ["denied"])
    assert codes(loaded, {}, tool="u", all_roles=both) == ["no-allow"]
    assert [loaded.could_allow(roles, tool) for roles in (AGENT, both) for tool in "tuv"] == [1, 0, 0, 0, 1, 0]


def test_resources_and_purposes():
    loaded = policy("""
        aliases: {table/energy: table/acme/energy, table/acme/loan: table/other/loan}
        tools: {t: {effect: read, args: {table: string}, resource: '"table/" + args.table'}}
        rules:
          - {allow: [t], resources: [table/acme/*], purposes: [research]}
          - {deny: [t], resources: [table/energy/raw]}
    """)
    expected = {
        "acme/a": [],
        "energy/2027": [],
        "acme/energy/raw": ["denied"],
        **{table: ["no-allow"] for table in ("acme", "acme2/a", "acme/loan", "energy2")},
        **{table: ["evaluation"] for table in ("acme/../other/a", "acme//a", "acme/*", "acme/a\n", "acme/.")},
    }
    assert {table: codes(loaded, {"table": table}, purpose="research") for table in expected} == expected
    assert codes(loaded, {"table": "acme/a"}) == codes(loaded, {"table": "acme/a"}, purpose="ads") == ["no-allow"]
    assert judge(loaded, {"table": "energy"}).resource == "table/acme/energy"
    assert loaded.canonical("table/energy/*") == "table/acme/energy/*"
    assert loaded.resources_for(AGENT, ["t"]) == ["table/acme/*"]


def test_a_pattern_covers_only_what_is_narrower():
    assert all(covers(["a/b/*", "c"], name) for name in ("a/b/c", "a/b/*", "a/b/c/*", "c"))
    assert not any(covers(["a/b/*", "c"], name) for name in ("a/b", "a/*", "a/bc/d", "c/*", "a/b/../d", "*", ""))


@pytest.mark.parametrize(
    ("total", "amount", "expected"),
    [
        ("args.d", 0.1, "0.1"),
        ("args.d", "1234567890123456789.01", "1234567890123456789.01"),
        ("args.d * 3", 0.1, "0.3"),
    ],
)
def test_money_is_exact(total, amount, expected):
    loaded = allowing(
        "args: {d: decimal, c: string}", f"limits: [{{tools: [t], per: args.c, sum: {total}, max: 1, window: 1d}}]"
    )
    (charge,) = judge(loaded, {"d": amount, "c": "ann"}).charges
    assert (charge.key, charge.amount) == ("ann", Decimal(expected))
    assert codes(loaded, {"d": "-1", "c": "ann"}) == ["evaluation"]
    assert loaded.charges("t", document({"d": amount, "c": "ann"}), Run(), loaded.limits.values()) == [charge]
    assert loaded.charges("t", document({"d": "many", "c": "ann"}), Run(), loaded.limits.values()) == []


def test_a_meter_survives_renaming_and_keeps_the_stricter_maximum():
    loaded = allowing(
        "args: {n: integer}, cost: args.n * 0.01",
        """limits:
          - {name: a, tools: [t], when: args.n>1, max: 5, window: 1d}
          - {name: b, tools: [t], when: args.n > 1, max: 3, window: 24h}
          - {name: c, tools: [t], sum: cost, max: 3, window: 1d}""",
    )
    charges = [(c.limit.name, c.limit.by_cost, c.amount) for n in (1, 7) for c in judge(loaded, {"n": n}).charges]
    assert charges == [("c", True, Decimal("0.01")), ("b", False, 1), ("c", True, Decimal("0.07"))]


def test_a_listed_host_is_exempt_only_where_it_is_listed():
    loaded = allowing("args: {a: {url: {type: url, hosts: ['[::1]:80']}, other: string}}")
    assert codes(loaded, {"a": {"url": "http://[::1]/", "other": ""}}) == []
    assert codes(loaded, {"a": {"url": "http://[::1]/", "other": "http://[::1]:6379/"}}) == ["private-url"]


def test_spending():
    loaded = allowing("args: {ids: [string]}, spends: {a: args.ids}", "facts: {a: {from: [finance]}}")
    assert judge(loaded, {"ids": ["x", "y"]}).spends == [("a", "x"), ("a", "y")]
    assert codes(loaded, {"ids": ["x", "x"]}) == ["evaluation"]


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("{type: path, roots: [/srv]}", "/srv/a/../b", "/srv/../etc"),
        ("{type: url, hosts: ['localhost:3000']}", "http://localhost:3000/", "https://example.com/"),
        ("{type: shell, programs: [echo, date]}", "echo $(date)", "echo $(id)"),
        ("{type: sql, dialect: postgres}", "select 1", "delete from a"),
    ],
)
def test_declared_types_hold_at_any_depth(declared, good, bad):
    full = f"{{type: array, items: {{properties: {{b: {{type: string, x-callgate: {declared}}}}}}}}}"
    for keys in (f"args: {{a: [{{b: {declared}}}]}}", f"schema: {{properties: {{a: {full}}}}}"):
        loaded = allowing(keys)
        assert codes(loaded, {"a": [{"b": good}]}) == []
        assert judge(loaded, {"a": [{"b": good}, {"b": bad}]}).refusals[0].message.startswith("args.a[1].b: ")


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("t", {"a": TOKEN}),
        ("nope", {"a": TOKEN}),
        ("t", {TOKEN: TOKEN}),
        ("t", {"a": f"http://10.0.0.1/{TOKEN}", "b": 1}),
    ],
)
def test_a_credential_is_masked_and_never_quoted(tool, args):
    loaded = allowing("args: {a: string}")
    ruling, found = judge(loaded, args, tool), screen_arguments(loaded, tool, document(args))
    assert "credential" in [reason.code for reason in ruling.refusals]
    assert TOKEN not in repr([ruling, found]) and TOKEN.encode() not in mask(document(args).raw, found.masks)


@pytest.mark.parametrize(
    ("value", "other"),
    [(TOKEN, TOKEN[:-2] + "Zq"), ("http://[::1]/a", "http://10.0.0.1/a"), ("/var/cg/keys/a", "/var/cg/keys/b")],
    ids=["credential", "url", "file"],
)
def test_the_offered_exception_can_be_pasted_and_is_narrow(value, other):
    keys = "args: {a: string?, b: string?}"
    (reason,) = judge(allowing(keys, protect=["/var/cg"]), {"a": value}).refusals
    loaded = allowing(keys, reason.exception, protect=["/var/cg"])
    assert codes(loaded, {"a": value}) == []
    assert codes(loaded, {"b": value}) == codes(loaded, {"a": other}) == [reason.code]
