import json
from dataclasses import dataclass, field
from textwrap import dedent

import pytest

from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.policy.screening import screen_arguments, screen_credentials
from callgate.records.payload import mask, parse

HEAD = "version: 1\nname: test\nprincipals: {bot: [agent], dana: [finance]}\n"
AGENT = frozenset({"agent"})


@dataclass
class Run:
    id: str = "r1"
    principal: str = "bot"
    actor: str = "bot"
    on_behalf_of: str = ""
    purpose: str = ""
    request: str = ""
    target: str = ""
    now: int = 1_800_000_000_000_000
    roles: frozenset = AGENT
    all_roles: frozenset = AGENT
    labels: list = field(default_factory=list)
    ruling: int = 2
    facts: dict = field(default_factory=dict)

    def fact(self, name, key):
        value = self.facts.get((name, key))
        if isinstance(value, Exception):
            raise value
        return None if value is None else json.dumps(value).encode()


def document(value):
    return parse(value if isinstance(value, bytes) else json.dumps(value).encode())


def policy(body, protect=()):
    return load(PolicySource(HEAD + dedent(body), protect=list(protect)))


def problems(text):
    with pytest.raises(PolicyError) as caught:
        load(PolicySource(text))
    return caught.value.problems


def conditional(args, when, kind="allow"):
    """The body of a policy with the tool `t` and one condition."""
    rest = "  - allow: [t]\n" if kind != "allow" else ""
    by = ", by: finance" if kind == "approve" else ""
    return (
        "facts: {known: {from: [finance]}}\n"
        f"tools:\n  t: {{effect: read, labels: [secret], args: {args}}}\n"
        f"rules:\n  - {{{kind}: [t], when: {json.dumps(when)}{by}}}\n{rest}"
    )


def judge(loaded, args, tool="t", **run):
    sent = document(args)
    return loaded.judge(tool, sent, screen_arguments(loaded, tool, sent).findings, Run(**run))


def codes(loaded, args, tool="t", **run):
    return [reason.code for reason in judge(loaded, args, tool, **run).refusals]


def review(loaded, result, args=None, *, elapsed=0, cost=None, **run):
    kept = judge(loaded, args or {}).kept
    sent = document(result)
    masked = parse(mask(sent.raw, screen_credentials(sent, loaded, "t").masks))
    return loaded.review("t", masked, kept, Run(**run), size=len(sent.raw), elapsed=elapsed, cost=cost)
