"""Generated policies, against a model of the language that is a few lines long."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from tests.policy.support import judge

TOOLS, ROLES = ["read_a", "read_b", "write"], ["agent", "finance"]
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def some(names):
    return st.lists(st.sampled_from(names), min_size=1, unique=True)


RULES = st.lists(
    st.tuples(st.sampled_from(["allow", "deny", "approve"]), some(TOOLS), st.none() | some(ROLES), st.integers(0, 3)),
    max_size=6,
)


def policy_of(rules):
    written = [{"allow": TOOLS, "when": "args.n == 2"}]
    for kind, tools, roles, least in rules:
        written.append({kind: tools, "when": f"args.n >= {least}"})
        written[-1] |= ({"roles": roles} if roles else {}) | ({"by": "finance"} if kind == "approve" else {})
    tools = {name: {"effect": "read", "args": {"n": "integer"}} for name in TOOLS}
    return {"version": 1, "name": "p", "principals": {"bot": ROLES}, "tools": tools, "rules": written}


def as_yaml(policy):
    out = io.StringIO()
    YAML().dump(policy, out)
    return out.getvalue()


@seeded
@given(RULES, st.randoms(use_true_random=False))
def test_a_policy_means_the_same_in_any_order_and_however_it_was_saved(rules, rng):
    policy = policy_of(rules)
    plain = as_yaml(policy)
    rng.shuffle(policy["rules"])
    for text in (plain, "\ufeff" + as_yaml(policy).replace("\n", "\r\n"), json.dumps(policy, sort_keys=True)):
        loaded = load(PolicySource(text))
        for tool, role, n in ((tool, role, n) for tool in TOOLS for role in ROLES for n in range(4)):
            fired = {
                kind for kind, tools, roles, least in rules if tool in tools and role in (roles or ROLES) and n >= least
            }
            allowed = ("allow" in fired or n == 2) and "deny" not in fired
            ruling = judge(loaded, {"n": n}, tool, roles=frozenset([role]), all_roles=frozenset([role]))
            assert (not ruling.refusals) == allowed
            assert not allowed or bool(ruling.needs) == ("approve" in fired)


@seeded
@given(RULES, st.data())
def test_a_misspelt_key_tool_role_or_field_never_loads(rules, data):
    lines = as_yaml(policy_of(rules)).splitlines()
    at = data.draw(st.integers(lines.index("rules:"), len(lines) - 1))
    words = ["rules", "allow", "deny", "approve", "when", "roles", "args.n", *TOOLS, *ROLES]
    if found := [word for word in words if word in lines[at]]:
        word = data.draw(st.sampled_from(found))
        lines[at] = lines[at].replace(word, word + "x")
        with pytest.raises(PolicyError) as caught:
            load(PolicySource("\n".join(lines)))
        assert word.removeprefix("args.") + "x" in str(caught.value)
