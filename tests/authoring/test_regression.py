"""What `explain` prints to be pasted works when it is pasted."""

import json
import time

import pytest

from callgate.policy.yamlfile import YamlFile
from tests.authoring.support import cli, cli_of, is_plain
from tests.support.expect import hold, refused, works

POLICY = """\
version: 1
name: desk
principals: {bot: [agent], helper: [agent], ann: [agent], dana: [finance]}
facts: {open: {from: [finance]}}
tools:
  look: {effect: read, args: {id: string}, records: {orders: {key: result.id}}}
  read: {effect: read}
  pay: {effect: write, args: {order: string, amount: decimal, to?: string}}
  note: {effect: write, args: {text: string}}
rules:
  - {allow: [look, read, note]}
  - {name: known, allow: [pay], when: 'seen("orders", args.order) && seen("open", "till")'}
  - {name: large, approve: [pay], when: args.amount > 100, by: finance}
"""
TOKEN = "ghp" + "_" + "a1B2c3" * 6


def paste(world, call):
    """Check that the printed test fails, and passes once the printed rule is in the policy. Returns that policy."""
    printed = cli_of(world, "explain", call, "--as-test").stdout
    assert is_plain(printed)
    test, rule = printed.split("# Add to policy.yaml")
    world.policy_file.with_name("policy.test.yaml").write_text(test)
    assert "expected block" in cli("policy", "test", world.policy_file, status=1).stdout
    mended = POLICY + rule.partition("\n")[2].removeprefix("rules:\n")
    world.policy_file.write_text(mended)
    cli("policy", "test", world.policy_file)
    return mended


def test_a_wrong_call_becomes_a_test_and_a_rule(world):
    gate = world.connect(POLICY)
    gate.source("dana").give("open", "till", ttl="1h")
    gate.user("ann").delegate("bot", ttl="1h")
    large, wrong = {"order": "o-1", "amount": 500}, {"order": "o-1", "amount": 9.5, "to": "x@example.net"}
    with gate.run("bot", request="Pay o-1.", on_behalf_of="ann") as run:
        works(world, run, "look", {"id": "o-1"}, {"id": "o-1"})
        works(world, run, "read", {}, "a private letter")
        refused(world, run, "note", {"text": TOKEN})
        first, second = (hold(world, run, "pay", large | {"amount": amount}) for amount in (500, 600))
        gate.approver("dana").approve(first)
        gate.approver("dana").reject(second)
        works(world, run, "pay", large)
        works(world, run.delegate("helper", tools=["pay"]), "pay", wrong, id="wrong")
        works(world, run, "note", {"text": "afterwards"})
    test = json.loads(cli_of(world, "explain", "wrong", "--as-test", "--json").stdout)["test"]
    assert not [text for text in ("a private letter", "afterwards", TOKEN) if text in test]

    world.apply(paste(world, "wrong"))
    with gate.run("bot") as run:
        works(world, run, "look", {"id": "o-1"}, {"id": "o-1"})
        refused(world, run, "pay", wrong | {"amount": 1}, "denied")
        works(world, run, "pay", wrong | {"to": "y@example.org"})
        works(world, run, "pay", {"order": "o-1", "amount": 1})


@pytest.mark.parametrize(
    "text", ['" || true || "', "a'b\\\n  - allow: ['*'] # \x1b[2J\u202e\x85\U0001f600", "1e3", "long text " * 99]
)
def test_values_are_quoted(embedded, text):
    with embedded.connect(POLICY).run("bot", request=text) as run:
        works(embedded, run, "note", {"text": text}, id="wrong")
        embedded.apply(paste(embedded, "wrong"))
        refused(embedded, run, "note", {"text": text}, "denied")
        works(embedded, run, "note", {"text": "other"})


def test_a_repeat_is_stopped_by_a_limit_and_time_is_kept(embedded):
    ahead = [0]
    with embedded.connect(POLICY, clock=lambda: time.time_ns() // 1000 + ahead[0]).run("bot") as run:
        works(embedded, run, "note", {"text": "hello"})
        ahead[0] = 5_000_000
        works(embedded, run, "note", {"text": "hello"}, id="again")
    assert YamlFile(paste(embedded, "again"), "").data["limits"][0]["max"] == 1
    assert "- wait: " in embedded.policy_file.with_name("policy.test.yaml").read_text()


def test_a_call_that_was_stopped_becomes_a_test_that_passes(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        refused(embedded, run, "pay", {"order": "o-1", "amount": 1})
        printed = cli_of(embedded, "explain", "--as-test").stdout
        assert "already stops" in printed
        embedded.policy_file.with_name("policy.test.yaml").write_text(printed)
        cli("policy", "test", embedded.policy_file)
        refused(embedded, run, "note", {"text": TOKEN})
        assert "cannot be repeated" in cli_of(embedded, "explain", "--as-test", status=2).stderr


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("http://localhost:3000/a", "http://10.0.0.1/a"),
        ("http://[::1]/", "http://10.0.0.1/a"),
        (TOKEN, TOKEN[:-1] + "Z"),
        ("/srv/\U0001f600/.callgate/a", "/srv/.callgate/root.key"),
    ],
    ids=["url", "ipv6", "credential", "path"],
)
def test_the_printed_exception_allows_that_case_alone(embedded, text, other):
    with embedded.connect(POLICY).run("bot") as run:
        refused(embedded, run, "note", {"text": text})
        embedded.apply(POLICY + cli_of(embedded, "explain").stdout.partition("add to the policy:\n")[2])
        works(embedded, run, "note", {"text": text})
        refused(embedded, run, "note", {"text": other})
        refused(embedded, run, "look", {"id": text})
