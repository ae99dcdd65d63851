import json
import re
from decimal import Decimal
from pathlib import Path

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.policy_file import json_schema
from callgate.policy.rulings import PolicySource
from callgate.policy.yamlfile import YamlFile
from tests.policy.support import HEAD, codes, conditional, policy, problems

ROOT = Path(__file__).parents[2]
EXAMPLES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)
TOOL = "tools: {t: {effect: read, args: {n: integer}}}\n"


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples_load_and_fit_the_editor_schema(text):
    assert load(PolicySource(text)).tools
    jsonschema_rs.validate(json_schema(), YamlFile(text, "", float).data)


def test_the_editor_schema_is_current():
    written = json.loads((ROOT / "schemas/policy.schema.json").read_text())
    assert written == json_schema(), "write callgate.policy.policy_file.json_schema() to the file"


def test_a_file_as_people_save_it_means_what_it_says():
    text = """\ufeff# comment
version: 1
name: 2027
principals: {no: [on, 010, 1.10], 010: , true: []}
tools:
  a: &read {effect: read, args: {n: decimal}, timeout: 1m30s}
  b:
    <<: *read
    effect: write  # wins over the merge
limits:
  - {tools: [a], sum: args.n, max: 0.1, window: 1.5h}
expires: 2030-01-01
"""
    loaded = load(PolicySource(text.replace("\n", "\r\n")))
    assert loaded.name == "2027"
    assert loaded.principals == {"no": {"on", "010", "1.10"}, "010": set(), "true": set()}
    assert (loaded.tools["b"].effect, loaded.tools["b"].timeout) == ("write", 90_000_000)
    assert [(limit.maximum, limit.window) for limit in loaded.limits.values()] == [(Decimal("0.1"), 5_400_000_000)]
    assert loaded.expires == 1_893_456_000_000_000


def test_defaults():
    loaded = policy(TOOL)
    day = 86_400_000_000
    assert (loaded.idle, loaded.grant_ttl, loaded.resume_within, loaded.max_pending) == (day, 60_000_000, 7 * day, 100)
    assert (loaded.expires, loaded.tools["t"].timeout, loaded.observed("t", 0)) == (None, 300_000_000, False)


def test_observing_ends():
    loaded = policy(TOOL + "observe: {tools: [t], until: 1970-01-02}")
    assert [loaded.observed("t", 86_400_000_000 + step) for step in (-1, 0)] == [True, False]
    assert not loaded.observed("u", 0)


@pytest.mark.parametrize(
    ("last_lines", "message"),
    [
        ("rule: []", 'did you mean "rules"'),
        ("name: again", "duplicate key"),
        ("rules:\n- allow: [tt]", 'unknown tool "tt"; did you mean "t"'),
        ("rules:\n- allow: ['x*']", "unknown tool"),
        ("rules:\n- allow: [t]\n  role: [agent]", 'did you mean "roles"'),
        ("rules:\n- allow: [t]\n  roles:\n  - agent\n  - agnet", 'did you mean "agent"'),
        ("rules:\n- allow: [t]\n  roles: []", "empty list"),
        ("rules:\n- allow: [t]\n  roles: agent", "must be a list"),
        ("rules:\n- allow: [t]\n  when:", "when is empty"),
        ("rules:\n- allow: [t]\n  when: ''", "not valid CEL"),
        ("rules:\n- allow: [t]\n  when: !has(args.n)", "single quotes"),
        ("rules:\n- allow: [t]\n  when: ! has(args.n)", "single quotes"),
        ('rules:\n- allow: [t]\n  when: "a" in run.labels', "single quotes"),
        ("rules:\n- allow: [t]\n\twhen: true", "tabs"),
        ("rules:\n- allow: [t]\n  when: resource == 'a'", "no `resource:`"),
        ("rules:\n- allow: [t]\n  resources: [a/*]", "no `resource:`"),
        ("rules:\n- allow: [t]\n  by: finance", "belongs to an approve rule"),
        ("rules:\n- {allow: [t], deny: [t]}", "exactly one"),
        ("rules:\n- {approve: [t]}", "needs `by:`"),
        ("rules:\n- {approve: [t], by: finanse}", 'did you mean "finance"'),
        ("rules:\n- {approve: [t], by: finance, within: 15}", "a number and a unit"),
        ("rules:\n- {approve: [t], by: finance, within: 15d}", "at most 14d"),
        ("rules:\n- {allow: [t], name: a}\n- {deny: [t], name: a}", "another rule"),
        ("limits:\n- {tools: [t], max: 010, window: 1d}", "not an amount"),
        ("limits:\n- {tools: [t], max: 1}", '"window" is missing'),
        ("limits:\n- {tools: [t], max: 1, window: 1d, sum: cost}", "no `cost:`"),
        ("limits:\n- {tools: [t], max: 1, window: 1d, sum: run.id}", "must be a number"),
        ("observe: {tools: [t]}", '"until" is missing'),
        ("expires: soon", "not a date"),
        ("aliases: {a: a/b}", "leads back"),
        ("aliases: {a: ../b}", "segment"),
        ("facts: {c: {from: [nobody]}}", "unknown role"),
        ("exceptions:\n- {check: credential}", "turn the check off"),
        ("exceptions:\n- {check: credentials, tool: t}", 'did you mean "credential"'),
        ("exceptions:\n- {check: credential, host: a}", "has no host"),
        ("exceptions:\n- {check: credential, tool: t, argument: m}", "unknown argument"),
        ("---", "second YAML document"),
        ("contracts: &a [*a]", "no anchor"),
        ("contracts: " + "[" * 100_000, "nest"),
        ("contracts: " + "[" * 60 + "]" * 60, "nested deeper"),
        ("contracts: \0", "UTF-8"),
    ],
    ids=lambda text: text[:40],
)
def test_a_fault_is_named_with_its_line(last_lines, message):
    text = HEAD + TOOL + last_lines
    (problem,) = problems(text)
    assert message in problem.message
    assert (problem.file, problem.line) == ("policy.yaml", text.count("\n") + 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("args: {a: strng}", 'did you mean "string"'),
        ("args: {a: {type: path}}", "needs roots"),
        ("args: {a: {type: url, host: [a]}}", 'did you mean "hosts"'),
        ("args: {a: {type: sql, dialect: postgress}}", 'did you mean "postgres"'),
        ("args: {a: {type: string, name: string}}", "a field named type"),
        ("args: {a: {type: integer, minimum: x}}", "not a valid JSON Schema"),
        ("args: {}, schema: {}", "not both"),
        ("schema: {properties: {a: {maximun: 1}}}", 'did you mean "maximum"'),
        ("schema: {properties: {a: {pattern: '(?=a)b'}}}", "lookaround"),
        ("schema: {$ref: 'https://example.com/a.json'}", "nothing is fetched"),
        ("schema: {$ref: '#'}", "refers to itself"),
        ("schema: {not: {properties: {a: {type: string, x-callgate: {type: path, roots: [/a]}}}}}", "move it"),
        ("labels: [a], clears: [a]", "only with approval"),
        ("executor: robot", "unknown role"),
        ("spends: {tickets: run.id}", "unknown fact set"),
        ("returns: {id: string}, target: result.idd == run.target", 'did you mean "id"'),
        ("returns: [{id: string}], records: {a: {each: result, key: row.idd}}", 'did you mean "id"'),
        ("returns: string, large_results: true", "cannot be checked"),
    ],
)
def test_a_faulty_tool(keys, message):
    (problem,) = problems(HEAD + f"tools:\n  t: {{effect: read, {keys}}}")
    assert message in problem.message
    assert problem.line == 5


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("args.nn > 1", 'did you mean "n"'),
        ("args['nn'] > 1", 'did you mean "n"'),
        ("has(args.nn)", 'did you mean "n"'),
        ("'nn' in args", 'did you mean "n"'),
        ("arg.n > 1", 'did you mean "args"'),
        ("args.o.citty == 'a'", 'did you mean "city"'),
        ("args.rows.all(r, r.idd == 'a')", 'did you mean "id"'),
        ("args.rows.filter(r, r.id != '')[0].idd == 'a'", 'did you mean "id"'),
        ("args.rows.exists(r, r.id == 500)", "compared with"),
        ("args.n == '500'", "compared with"),
        ("args.n.startsWith('a')", "types do not fit"),
        ("args.n", "true or false"),
        ("fact('known', 'a')", "true or false"),
        ("'secrte' in run.labels", 'did you mean "secret"'),
        ("run.labels.exists(l, l == 'secrte')", 'did you mean "secret"'),
        ("['secrte'].exists(l, l in run.labels)", 'did you mean "secret"'),
        ("'agnet' in run.roles", 'did you mean "agent"'),
        ("run.principal in ['bott']", 'did you mean "bot"'),
        ("run.lables == []", 'did you mean "labels"'),
        ("seen('knwon', 'a')", 'did you mean "known"'),
        ("seen(run.id, 'a')", "in quotes"),
        ("mention(run.request, 'a')", 'did you mean "mentions"'),
        ("run.id.matches('(')", "not valid in matches"),
        ("now > timestamp('tomorrow')", "not valid in timestamp"),
        ("'a' in run.request", "contains()"),
    ],
)
def test_a_faulty_condition(when, message):
    (problem,) = problems(HEAD + conditional("{n: integer, o: {city: string}, rows: [{id: string}]}", when))
    assert message in problem.message


def test_a_facts_fields_are_checked_where_its_type_is_known():
    (problem,) = problems(EXAMPLES[0].replace(").customer", ").custmer"))
    assert 'did you mean "customer"' in problem.message


def test_every_problem_is_reported():
    found = problems(HEAD + TOOL + "rules:\n- allow: [u]\n- {allow: [t], roles: [x]}\n- {deny: [t], when: args.m > 1}")
    assert [problem.line for problem in found] == [6, 7, 8]


def test_oversized_files_are_refused():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    assert "aliases expand" in problems(bomb)[0].message
    assert "2 MiB" in problems("#" * (2**21 + 1))[0].message
    assert "empty" in problems("")[0].message


def test_a_thousand_rules_each_apply():
    rules = "".join(f"- {{allow: [t], purposes: [p{n}], when: args.n == {n}}}\n" for n in range(1000))
    loaded = policy(TOOL + "rules:\n" + rules)
    assert codes(loaded, {"n": 777}, purpose="p777") == []
    assert codes(loaded, {"n": 777}, purpose="p778") == ["no-allow"]


_PIECES = [*"[]{}:,-?*&!|>'\"#\n\t.()", "null", "1", "1e99", "[]", "{}", "true", "args", "type", "\ud800", "", "$ref"]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(EXAMPLES),
    st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(_PIECES)), min_size=1, max_size=3),
)
def test_a_damaged_file_loads_or_fails_with_a_line(text, edits):
    tokens = re.findall(r"\w+|\W", text)
    for place, piece in edits:
        tokens[place % len(tokens)] = piece
    try:
        assert load(PolicySource("".join(tokens))).name
    except PolicyError as error:
        assert error.problems
        assert all(problem.line >= 1 for problem in error.problems)
