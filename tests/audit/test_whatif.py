import json

import pytest

from callgate import ApprovalPending
from tests.audit.story import POLICY, command, refund, tell

HOLD = "APPROVAL_REQUIRED"


def whatif(world, policy, *args):
    """The changes by rule, each as what, before and after."""
    (world.folder / "candidate.yaml").write_text(policy)
    outlook = json.loads(command(world, "policy", "whatif", "candidate.yaml", "--json", *args, status=None))
    command(world, "policy", "whatif", "candidate.yaml", *args, status=int(bool(outlook["changes"])))
    return {rule: [(c["what"], c["before"], c["after"]) for c in each] for rule, each in outlook["changes"].items()}


def test_the_same_policy_changes_nothing_also_after_an_erasure(world):
    gate = tell(world)
    with gate.run("bot") as run:
        with pytest.raises(ApprovalPending) as held:
            refund(world, run, "o-2", 300)
        gate.approver("dana").reject(held.value)
        refund(world, run, "o-2", 300)
        refund(world, run, "o-3", 1, customer="-----BEGIN " + "PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0B" * 4)
    assert whatif(world, POLICY) == {}
    command(world, "erase", "first")
    assert whatif(world, POLICY) == {}
    assert whatif(world, POLICY.replace("max: 700", "max: 600")) == {
        "per-order": [("refund", "ALLOW", "BLOCK"), ("refund", "BLOCK", "ALLOW")]
    }


def test_each_change_is_listed_once_under_its_rule(embedded):
    tell(embedded)
    for old, new, expected in [
        ("max: 700", "max: 800", {"per-order": [("refund", "BLOCK", "ALLOW")]}),
        # The newly held refund is taken as approved, so it still uses up the limit.
        ("> 200", "> 100", {"large": [("refund", "ALLOW", HOLD)]}),
        ("> 200", "> 900", {"large": [("refund", HOLD, "ALLOW")]}),
        (
            "limits:",
            "limits:\n  - {name: rare, tools: [find], max: 2, window: 1h}",
            {"rare": [("find", "ALLOW", "BLOCK")]},
        ),
        ("rules:", "rules:\n  - {name: never, deny: [gift]}", {"never": [("gift", "ALLOW", "BLOCK")]}),
    ]:
        assert whatif(embedded, POLICY.replace(old, new)) == expected
    mute = whatif(embedded, POLICY.replace("customer: string}", "customer: integer}"))
    assert ("result of find", "ALLOW", "BLOCK") in [change for each in mute.values() for change in each]
    assert "unknown-principal" in whatif(embedded, POLICY.replace("bot: [agent], ", ""))


def test_a_scope_with_its_own_policy_is_judged_only_when_named(embedded):
    strict = POLICY.replace("max: 700", "max: 1")
    with embedded.connect(strict, scope="team").run("bot") as run:
        refund(embedded, run, "o-1", 5)
    assert "add --scope and one of team" in command(embedded, "policy", "whatif", "policy.yaml", status=2)
    tell(embedded)
    assert whatif(embedded, POLICY) == whatif(embedded, strict, "--scope", "team") == {}
    assert whatif(embedded, POLICY, "--scope", "team") == {"per-order": [("refund", "BLOCK", "ALLOW")]}


def test_recorded_runs_share_limits(embedded):
    def turn(number, tool, args, result):
        call = {"id": number, "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        answer = {"role": "tool", "tool_call_id": number, "content": json.dumps(result)}
        return [{"role": "assistant", "tool_calls": [call]}, answer]

    found = turn("1", "find", {"order": "o-1"}, {"id": "o-1", "customer": "c"})
    messages = [
        {"role": "user", "content": "Refund it"},
        *found,
        *turn("2", "refund", {"order": "o-1", "amount": 200}, "ok"),
    ]
    (embedded.folder / "run.json").write_text(json.dumps([*messages, {"role": "assistant", "content": "Done"}]))
    (embedded.folder / "old.yaml").write_text(POLICY)
    runs = ["run.json"] * 4
    assert whatif(embedded, POLICY, *runs[:3], "--as", "bot") == {}
    assert whatif(embedded, POLICY, *runs, "--as", "bot") == {"per-order": [("refund", "ALLOW", "BLOCK")]}
    assert whatif(embedded, POLICY, *runs, "--as", "bot", "--against", "old.yaml") == {}
    assert "add --as" in command(embedded, "policy", "whatif", "old.yaml", "run.json", status=2)
