import hashlib

import pytest

from callgate.policy.cel import cost, functions
from callgate.policy.rulings import ValueErased
from tests.policy.support import Run, codes, conditional, document, judge, policy, review

ARGS = "{n: integer, x: number, d: decimal, s: string, l: [integer], o: object, a: any, opt?: string, z: string | null}"
VALUES = {
    "n": 2.0,
    "x": 3,
    "d": "1.50",
    "s": "é'\"",
    "l": [1, 2, 3],
    "o": {"b": 1, "a": 2, "c": 3},
    "a": [1, 2],
    "z": None,
}


@pytest.mark.parametrize(
    "when",
    [
        "type(args.n) == int && type(args.x) == double && args.n % 2 == 0",
        "args.x == 3 && args.x > args.n && args.n < 2.5 && args.x in [3, 4]",
        "args.x / 2 == 1.5 && args.d * args.n == 3 && (args.n > 1 ? args.d : 0) == 1.5",
        "args.n - (1 - 2) == 3 && -(-args.n) == 2 && (args.n + 1) * -2 == -6 && !(args.n > 1 && false)",
        "args.o.a * 1.25 == 2.5 && args.x - args.o.a == 1 && fact('known', 7).rows[0].a + 0.5 == 1.5",
        "args.o.c / args.o.a == 1 && -args.o.c / 2 == -1 && args.o.c / 2.0 == 1.5 && dyn(0.5) + args.o.a == 2.5",
        "args.a + args.a == [1, 2, 1, 2] && dyn('a') + dyn('b') == 'ab' && 3u - 1u == 2u && b'a' + b'b' == b'ab'",
        "!has(args.opt) && has(args.s) && has(args.o.a) && !(has(args.o.x) && has(args.o.x.y)) && !('opt' in args)",
        "!has(args.opt) || args.opt == 'a'",
        "args.z == null",
        "args.l.map(v, now).filter(t, t == now).size() == 3",
        "args.s == 'é\\'\"' && size(b'\\xff') == 1 && 1u < 2u",
        "args.l.filter(v, v > 1).map(v, v * 2) == [4, 6] && args.l.map(v, v > 2, v) == [3]",
        "args.l.exists_one(v, v == 2) && args.l.exists(args, args == 3) && args.l.all(v0, v0 < args.n + 2)",
        "args.o.map(k, k) == ['a', 'b', 'c'] && args.a.map(v, v) == [1, 2]",
        "{'b': 1, 'a': 2}.map(k, k) == ['a', 'b'] && {'a': 1}['a'] == 1",
        "digest(args.o) == digest({'c': 3.0, 'a': 2, 'b': 1}) && digest([args.o]) != digest(args)",
        "digest({'a': [{'b': null}]}) == digest({'a': [{'b': args.z}]})",
        "'A,b'.lowerAscii().split(',') == ['a', 'b'] && strings.quote('a') == '\"a\"'",
        "now > timestamp('2027-01-01T00:00:00Z') && now - duration('24h') < now && now.getFullYear() == 2027",
        "run.roles == ['agent'] && run.actor == 'bot' && run.on_behalf_of == '' && !('secret' in run.labels)",
        "seen('known', 7) && !seen('known', 'b') && fact('known', '7').rows[0].a == 1",
        "hosts('see www.Example.com.') == ['www.example.com'] && emails('a@b.co') == ['a@b.co'] && urls('') == []",
    ],
)
def test_what_holds(when):
    facts = {("known", "7"): {"rows": [{"a": 1}]}}
    assert judge(policy(conditional(ARGS, when)), VALUES, facts=facts).refusals == []
    assert codes(policy(conditional(ARGS, f"!({when})")), VALUES, facts=facts) == ["no-allow"]


@pytest.mark.parametrize("kind", ["allow", "deny", "approve"])
@pytest.mark.parametrize(
    ("when", "change"),
    [
        ("args.opt == 'a'", {}),
        ("args.n > 5", {"n": 2**63}),
        ("args.a[0] > 5", {"a": [2**63]}),
        ("args.a * args.a > 5", {"a": 2**62}),
        ("args.a * args.a > 5", {"a": 1e200}),
        ("args.a * 1.5 > 5", {"a": "7"}),
        ("args.a * 2 == 'aa'", {"a": "a"}),
        ("args.a + 1 > 5", {"a": True}),
        ("1 / args.a > 5", {"a": 0}),
        ("args.s == 'bob'", {"s": "bob\0@evil.example"}),
        ("args.o.all(k, k == 'a')", {"o": {"a\0b": 1}}),
        ("args.x / args.x > 5", {"x": 0}),
        ("double(args.s) > 5", {"s": "NaN"}),
        ("fact('known', 'a').b == 1", {}),
        ("args.l.all(v, v == 0)", {"l": [0] * 10_001}),
    ],
)
def test_an_error_refuses_in_every_kind_of_rule(kind, when, change):
    assert codes(policy(conditional(ARGS, when, kind)), VALUES | change) == ["evaluation"]


@pytest.mark.parametrize(
    "when",
    [
        "args.l.all(a, args.l.exists(b, a == b))",
        "args.l.all(a, a in args.l)",
        "args.l.all(a, !args.s.contains(a))",
        "args.l.all(a, !mentions(run.request, a))",
        "args.s.replace('', args.s) != ''",
        "args.l.map(a, now).size() > 0",
        "fact('known', 'a').all(a, a in fact('known', 'a')) || true",
    ],
)
def test_a_condition_whose_cost_explodes_is_refused_unrun(when):
    loaded = policy(conditional("{l: [string], s: string}", when))
    for count, expected in ((20, []), (9000, ["evaluation"])):
        items = [f"{n:0100}" for n in range(count)]
        ruling = judge(
            loaded, {"l": items, "s": "x" * count * 100}, request="y" * count * 100, facts={("known", "a"): items}
        )
        assert [reason.code for reason in ruling.refusals] == expected
        assert all("too long" in reason.message for reason in ruling.refusals)


@pytest.mark.parametrize("grow", ["a.replace('x', a).replace('x', a.replace('x', a))", "a.split('').join(a)"])
def test_sizes_that_multiply_are_bounded_by_numbers_of_a_fixed_length(grow):
    loaded = policy(conditional("{s: string}", "[args.s]" + f".map(a, {grow})" * 7 + ".size() > 0"))
    [rule] = loaded.tools["t"].rules.all
    work, _ = cost.bound(rule.when._tree, {"v0": cost.ceiling(2**16)})
    assert cost.BUDGET < work < 2**200
    assert codes(loaded, {"s": "x" * 10}) == ["evaluation"]


def test_one_pass_over_a_large_argument_is_affordable():
    when = "args.l.all(a, a.startsWith('0')) && !args.s.matches('a+b') && hosts(args.s).all(h, h in ['a.example'])"
    args = {"l": [f"{n:0100}" for n in range(9000)], "s": "word " * 200_000}
    assert codes(policy(conditional("{l: [string], s: string}", when)), args) == []


def test_a_long_list_is_mapped_and_filtered_whole():
    when = "args.l.filter(r, r.n % 2 == 0).map(r, [r.n, r.x, null])[2999] == [5998, 1.0, null]"
    rows = [{"n": n, "x": 1} for n in range(6000)]
    assert codes(policy(conditional("{l: [{n: integer, x: number}]}", when)), {"l": rows}) == []


def test_erasure_is_not_swallowed():
    loaded = policy("""
        facts: {known: {from: [finance]}}
        tools: {t: {effect: read, records: {other: {key: run.id, when: 'seen("known", "a") || true'}}}}
        rules: [{allow: [t], when: 'seen("known", "a") || true'}]
        limits: [{tools: [t], per: 'fact("known", "a")', max: 1, window: 1d}]
    """)
    facts = {("known", "a"): ValueErased()}
    with pytest.raises(ValueErased):
        judge(loaded, {}, facts=facts)
    with pytest.raises(ValueErased):
        review(loaded, {}, facts=facts)
    with pytest.raises(ValueErased):
        loaded.charges("t", document({}), Run(facts=facts), loaded.limits.values())


@pytest.mark.parametrize(
    ("within", "token", "expected"),
    [
        ("mail bob@corp.co", "bob@corp.co", True),
        ('to "bob@corp.co".', "bob@corp.co", True),
        ("to 'bob@corp.co', <al@corp.co>", "bob@corp.co", True),
        ("To:bob@corp.co,al@corp.co", "al@corp.co", True),
        ("To:bob@corp.co,al@corp.co", "bob@corp.co", True),
        ("bob@corp.com or bob@corp.co!", "bob@corp.co", True),
        ("pay Ann Lee's bill", "Ann Lee", True),
        ("order #17, for $20.", "17", True),
        ("order #17, for $20.", "20", True),
        ("bob@corp.com", "bob@corp.co", False),
        ("x.bob@corp.co", "bob@corp.co", False),
        ("x+bob@corp.co o'bob@corp.co", "bob@corp.co", False),
        ("bob@corp.co.uk", "bob@corp.co", False),
        ("bob@corp.co", "corp.co", False),
        ("bob@corp.co", "bob", False),
        ("o-17", "17", False),
        ("1,500 or 500.25 or 500,000", "500", False),
        ("/srv/a/b", "/srv/a", False),
        ("a b", "", False),
        ("a - b", "-", False),
    ],
)
def test_mentions_are_whole_tokens(within, token, expected):
    assert functions.mentions(within, token) is expected


def test_addresses_in_prose():
    prose = "See (https://a.example/x?y=1), www.b.example/p. Or c.example, e.g. 3.14; write to al.b@d.example."
    assert functions.urls(prose) == ["https://a.example/x?y=1", "www.b.example/p", "c.example"]
    assert functions.emails(prose) == ["al.b@d.example"]
    assert functions.hosts("[https://a.example/](https://b.example) HTTP://a.example@C.example.") == [
        "a.example",
        "b.example",
        "c.example",
    ]


@pytest.mark.parametrize("prose", ["_www.b.example_", "![](//a.example@b.example/x)", 'https://a.example"@b.example'])
def test_markup_does_not_hide_a_host(prose):
    assert functions.hosts(prose)[-1].removeprefix("www.") == "b.example"


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "a'", "a-", "1.", "a+", ".", "a:", "//a"])
def test_text_that_invites_backtracking_is_read_once(unit):
    assert functions.urls(unit * 100_000) == functions.emails(unit * 100_000) == []


def test_a_digest_is_of_sorted_compact_json():
    assert functions.digest({"b": 1.0, "a": ["é"]}) == hashlib.sha256('{"a":["é"],"b":1}'.encode()).hexdigest()
