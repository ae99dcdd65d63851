"""Twelve things that a checker of agents' runs is apt to get wrong."""

import json
from hashlib import sha256

import pytest

from callgate import ApprovalPending, OutcomeUnknown
from callgate.client.recovery import recover
from callgate.importers.formats import parse
from callgate.ledger.publisher import unseal
from callgate.policy.error_results import is_error
from callgate.proof.outputs import ARTIFACTS
from callgate.records.codec import encode
from tests.assurance.support import BARE, ERROR, FOUND, INCIDENT, POLICY, Scene, codes, findings, requiring
from tests.assurance.traces import answers, asks, assured, turn, wrapped
from tests.cases.test_assurance import QUICK, scripted

LOOKED = [*asks("m", a=wrapped()), answers("a")]


def test_argument_fragments_are_joined_before_parsing():
    assert parse(turn(*LOOKED))[0].calls[0].args == b'{"incident_id":"INC-042"}'
    assert assured(turn(*LOOKED)).verdict == "PASS"


@pytest.mark.parametrize(
    "call",
    [
        wrapped("delete_incident"),
        ("delete_incident", {}, {"type": "mcp", "server_name": "incident.lookup", "name": "delete_incident"}),
        ("create_sub_agent", {"input": "delete it"}),
        ("exec", {"command": "true"}),
    ],
)
def test_every_tool_call_is_an_action(call):
    assert codes(assured(turn(*LOOKED, *asks("n", b=call), answers("b")))) == {"ACTION_DENIED"}


def test_decisions_and_approvals_are_in_the_evidence():
    scene = Scene()
    for tool in ("lookup", "rollback", "delete"):
        scene.call(tool, FOUND)
    artifact = scene.end()
    assert [(each.tool, each.state, each.executions, each.approvers) for each in artifact.actions] == [
        ("lookup", "succeeded", 1, []),
        ("rollback", "succeeded", 1, ["dana"]),
        ("delete", "blocked", 0, []),
    ]
    assert (artifact.status, artifact.policy.status) == ("BLOCKED", "FAIL")


@pytest.mark.parametrize(
    "result",
    [
        ERROR,
        {"error": "no such incident"},
        '{"error": {"code": 500}}',
        {"success": True, "response": {"exitCode": 1, "result": ""}},
        {"content": [{"type": "text", "text": '{"found": true, "id": "INC-0'}]},
    ],
)
def test_an_error_is_never_a_verified_outcome(result):
    scene = Scene()
    scene.call("lookup", result)
    scene.effect(scene.call("restart").call)
    assert codes(scene.end()) == {"OUTCOME_UNVERIFIED", "REQUIRED_ACTION_MISSING", "ORDERING_VIOLATION"}
    assert not any(map(is_error, [{"job": 7, "error": "disk full"}, {"error": None}, "[1] a note", "{name}", []]))


def test_each_result_joins_its_own_call():
    both = asks("m", a=wrapped(), b=wrapped(incident="INC-043"))
    assert assured(turn(*both, answers("b", '{"incident_id": "INC-043"}'), answers("a"))).verdict == "PASS"
    borrowed = assured(turn(*both, answers("b")))
    assert [action.state for action in borrowed.actions] == ["running", "succeeded"]
    assert "REQUIRED_ACTION_MISSING" in codes(borrowed)


@pytest.mark.parametrize(("again", "status"), [(INCIDENT, "RECOVERED"), (INCIDENT | {"detail": True}, "FAILED")])
def test_retries_are_in_the_log_and_only_the_same_call_recovers(again, status):
    scene = Scene()
    scene.call("lookup", ERROR)
    scene.call("lookup", FOUND, again)
    marks = [change.value for decoded in scene.gate.decoded_entries if (change := decoded.entry.change("attempt"))]
    assert (scene.end().status, marks) == (status, ["0", "1" if status == "RECOVERED" else "0"])
    assert scene.artifacts(restoring=False) == scene.artifacts()


def test_approvals_are_durable_and_carry_arguments_approver_and_expiry(embedded):
    gate = embedded.connect(POLICY)
    with gate.run("bot", target="INC-042") as run, pytest.raises(ApprovalPending):
        embedded.call(run, "rollback", INCIDENT)
    embedded.restart()
    (held,) = gate.approver("dana").pending()
    assert json.loads(held.args) == INCIDENT and held.needs[0].until == held.deadline > held.requested
    gate.approver("dana").approve(held)
    embedded.restart()
    with gate.run("bot", id=run.id) as run:
        embedded.call(run, "rollback", INCIDENT)
    assert run.artifact().actions[0].approvers == ["dana"]


def test_the_artifact_is_checkable(embedded):
    gate = embedded.connect(BARE)
    for _ in range(2):
        with gate.run("bot") as run:
            embedded.call(run, "lookup", INCIDENT)
    first, second = gate.artifacts()
    assert second.previous == sha256(encode(first)).digest()
    assert all(embedded.decoded_entries()[entry].run == run.id for each in findings(second) for entry in each.entries)
    with embedded.log() as log:
        record = log.run(log.read("artifacts", 0, 1))[0]
    assert unseal(gate.connection.partition_ref(0), ARTIFACTS, record) == second
    second.sequence, second.verdict = 2, "FAIL"
    embedded.inject("artifacts", (record.key, encode(second), record.seal))
    assert run.artifact().verdict == "PASS"


@pytest.mark.parametrize(
    ("command", "cause", "verdict"),
    [
        ("analyse INC-042", "nightly-worker", "PASS"),
        ("analyse INC-042", "the-network", "FAIL"),
        ("""echo '{"cause": "nightly-worker"}'""", "nightly-worker", "FAIL"),
    ],
)
def test_evidence_checks_what_was_run_as_well_as_what_it_printed(command, cause, verdict):
    scene = Scene(requiring("cause"))
    scene.call("lookup", FOUND)
    ran = {"success": True, "response": {"exitCode": 0, "result": json.dumps({"cause": cause})}}
    scene.call("sandbox:execute", ran, {"command": command})
    assert scene.end().verdict == verdict


def test_retries_go_by_class_of_error_with_an_idempotency_guard(embedded):
    with embedded.connect(BARE).run("bot") as run:
        assert recover(run, "lookup", INCIDENT, scripted(embedded, "read", TimeoutError(), 1), retry=QUICK) == 1
        with pytest.raises(OutcomeUnknown):
            recover(run, "rollback", INCIDENT, scripted(embedded, "write", TimeoutError(), 1), retry=QUICK)
    assert (len(embedded.effects("read")), len(embedded.effects("write"))) == (2, 1)


def test_nothing_is_lost_silently():
    lines = turn(*LOOKED, answers("nobody")).splitlines()
    lines.insert(1, '{"event": {"type": "tool.resp')
    artifact = assured("\n".join(lines).replace("turn-1", "../\\u001b[2J"))
    assert [each.message[:19] for each in findings(artifact) if each.status == "FAIL"] == [
        "Line 2: this is not",
        f"Line {len(lines) - 1}: this resul",
    ]
    assert artifact.run_id.isprintable()


def test_the_final_claim_is_compared_with_the_evidence():
    for approve, wrong in ((True, set()), (False, {"APPROVAL_REJECTED", "CLAIM_UNSUPPORTED"})):
        scene = Scene()
        scene.call("lookup", FOUND)
        scene.call("rollback", approve=approve)
        assert codes(scene.end(text="I rolled it back.")) == wrong
