"""Loading and binding contracts."""

import re
from pathlib import Path

import pytest

from callgate import PolicyError
from callgate.client.policy_file import read_policy
from callgate.policy.contracts import load_contract
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.records.events import PolicyChange, RunStart
from callgate.records.times import HOUR
from tests.assurance.support import BARE, FOUND, POLICY, Scene, codes

AGENTGUARD = """
version: 1
name: desk
description: Look, then act.
actions:
  allow: ["mcp:incidents:lookup", "operation:unrelated"]
  approvalRequired: ["mcp:incidents:rollback"]
  deny: ["host:shell"]
limits: {maxRetries: 2}
requirements:
  verificationRequired: true
  requiredActions: ["mcp:incidents:lookup"]
  requiredEvidence: [verification]
ordering:
  before:
    - {action: "mcp:incidents:lookup", before: "mcp:incidents:rollback"}
"""
BOUND = BARE + "contracts: [{file: desk.yaml, by: oncall}]"
BY_PURPOSE = (
    BARE
    + """
contracts:
  - {roles: [agent], purposes: [repair], contract: {name: strict, requirements: {requiredActions: [lookup]}}}
  - {roles: [agent], purposes: [look], contract: {name: weak, actions: {allow: [lookup]}}}
"""
)


def test_agentguards_form_is_bound_as_it_is():
    scene = Scene(BOUND, files={"desk.yaml": AGENTGUARD})
    scene.call("lookup", FOUND)
    scene.call("rollback")
    artifact = scene.end(claims=[{"action": "mcp:incidents:rollback", "target": "INC-042"}])
    assert (artifact.contract, artifact.verdict, artifact.incident_id) == ("desk", "PASS", None)
    assert {"APPROVAL_GRANTED", "ORDERING_SATISFIED", "REQUIRED_EVIDENCE_PRESENT"} <= codes(artifact, "PASS")


def test_evidence_that_nothing_defines_loads_and_never_passes():
    scene = Scene(BOUND, files={"desk.yaml": AGENTGUARD.replace("[verification]", "[root_cause]")})
    scene.call("lookup", FOUND)
    assert "declare it under `evidence:`" in scene.end().failure_reasons[0]


def test_a_contract_file_travels_with_its_policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(BOUND)
    with pytest.raises(PolicyError, match=r'policy.yaml:14: there is no file "desk.yaml"'):
        load(read_policy(tmp_path / "policy.yaml"))
    (tmp_path / "desk.yaml").write_bytes(b"\xef\xbb\xbf" + AGENTGUARD.replace("\n", "\r\n").encode())
    assert read_policy(tmp_path / "policy.yaml").files == {"desk.yaml": AGENTGUARD}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", ":2: version"),
        ("maxRetries", "maxRetry", r':9: unknown key "maxRetry"; did you mean "maxRetries"'),
        ("maxRetries: 2", "maxRetries: -1", ":9: maxRetries"),
        ("maxRetries: 2", "maxRetries: 99999999999", ":9: maxRetries"),
        ("host:shell", "mcp:incidents:lookup", ":8: .* is listed twice"),
        ('Actions: ["mcp:incidents:lookup"]', 'Actions: ["host:shell"]', ":12: .* is denied"),
        ('Actions: ["mcp:incidents:lookup"]', 'Actions: ["mcp:incidents:lokup"]', ":12: unknown action"),
        ('before: "mcp:incidents:rollback"', 'before: "mcp:incidents:lookup"', "before itself"),
        ("ordering:", "claims: {done: {patterns: [done]}}\nordering:", "needs `action:` or `evidence:`"),
        ("ordering:", "claims: {a: {action: 'operation:unrelated', patterns: ['(?=x)']}}\nordering:", "not an RE2"),
        ("ordering:", "evidence: {e: {action: 'operation:unrelated', when: reslt.ok}}\nordering:", "did you mean"),
    ],
)
def test_a_faulty_contract_names_its_line(old, new, message):
    with pytest.raises(PolicyError, match=message):
        load_contract(AGENTGUARD.replace(old, new), "desk.yaml")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (POLICY.replace("    by: oncall\n", ""), "add `by:`"),
        (POLICY.replace("args.command ==", "args.comand =="), 'did you mean "command"'),
        (POLICY.replace("?P<id>", "?P<incident>"), "must be named for an argument"),
        (BARE.replace(", reporter: platform", ""), "give both `reporter:`"),
        (BARE + "contracts: [{contract: {name: a}}, {contract: {name: b}}]", "a run has one contract"),
        (BY_PURPOSE.replace("allow: [lookup]}", "allow: [rollback]}"), "could use rollback under the weaker"),
        (BY_PURPOSE.replace("purposes: [repair], ", "").replace("[lookup]}}}\n", "[delete]}}}\n"), "weaker"),
    ],
    ids=lambda value: value[:30],
)
def test_a_binding_that_would_not_hold_does_not_load(policy, message):
    with pytest.raises(PolicyError, match=message):
        load(PolicySource(policy))


def test_no_purpose_escapes_the_contracts():
    assert [Scene(BY_PURPOSE, purpose=purpose).started.code for purpose in ("", "other", "look")] == [
        *["no-contract"] * 2,
        "",
    ]


def test_a_run_keeps_the_contract_that_it_started_with():
    scene = Scene()
    scene.send(None, PolicyChange(partition=0, replaces=1), {"text": BARE})
    assert scene.call("delete").code == "contract-denied"
    assert "REQUIRED_ACTION_MISSING" in codes(scene.end())
    scene.send("bot", RunStart(run="later"))
    assert scene.call("delete", run="later").state == "succeeded"
    scene.gate.advance(HOUR)
    scene.send(None, PolicyChange(partition=0, replaces=2), {"text": BARE + "\n"})
    scene.artifacts()
    assert (len(scene.gate.state.editions), len(scene.state.editions)) == (0, 1)


def test_the_manuals_contract_loads():
    (text,) = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/assurance.md").read_text(), re.DOTALL)
    assert list(load_contract(text, "manual").evidence) == ["incident", "root_cause", "healed"]


def test_a_hostile_pattern_and_text_still_finish():
    scene = Scene(POLICY.replace("'rolled it back'", "'(a+)+b'"))
    scene.call("lookup", FOUND)
    assert scene.end(text="a" * 1_000_000).verdict == "PASS"
