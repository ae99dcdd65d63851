"""What an artifact says of a run."""

import json

import pytest
from msgspec import msgpack, to_builtins
from msgspec.structs import replace

from callgate.processors.assurance import preview
from callgate.processors.assurance.processor import LATE_SHARES
from callgate.records.codec import encode
from callgate.records.events import Cancel, Intent, Resolution, RunEnd, RunStart
from callgate.records.times import DAY, SECOND
from tests.assurance.support import BARE, ERROR, FOUND, INCIDENT, POLICY, Scene, codes, findings, requiring

OTHER = {"id": "INC-043"}


@pytest.fixture
def scene():
    """A run that has done all that its contract requires."""
    made = Scene()
    made.call("lookup", FOUND)
    return made


def test_a_check_that_was_not_made_is_not_a_pass():
    scene = Scene(BARE)
    scene.call("lookup")
    artifact = scene.end()
    assert (artifact.verdict, artifact.incident_id, artifact.recovery.max_retries) == ("PASS", None, None)
    assert {artifact.evidence.status, artifact.contract_verification.status} == {"NOT_CHECKED"}
    empty = Scene(BARE).end()
    assert (empty.verdict, empty.policy.status, empty.execution.status) == ("WARN", "NOT_CHECKED", "NOT_CHECKED")


@pytest.mark.parametrize(
    ("args", "result", "verdict"),
    [
        (INCIDENT, FOUND, "PASS"),
        (INCIDENT, {"content": [{"type": "text", "text": json.dumps(FOUND)}]}, "PASS"),
        (OTHER, FOUND | OTHER, "FAIL"),
        (INCIDENT, FOUND | OTHER, "FAIL"),
        (INCIDENT, FOUND | {"found": False}, "FAIL"),
    ],
)
@pytest.mark.parametrize("declared", [False, True])
def test_a_required_action_must_be_about_the_target(args, result, verdict, declared):
    target = "      target: {lookup: 'args.id == run.target && result.id == run.target && result.found == true'}\n"
    scene = Scene(POLICY + target * declared)
    scene.call("lookup", result, args)
    assert scene.end().verdict == verdict


def test_leaving_out_the_target_does_not_pass():
    scene = Scene(target="")
    scene.call("lookup", FOUND)
    assert codes(scene.end()) == {"TARGET_MISSING"}


def test_ordering_needs_the_first_to_have_finished():
    scene = Scene()
    first = scene.ask("lookup")
    scene.effect(scene.call("restart").call)
    scene.answer(first.call, FOUND)
    assert codes(scene.end()) == {"ORDERING_VIOLATION"}


@pytest.mark.parametrize(
    ("order", "verdict"),
    [("restart", "FAIL"), ("health restart", "FAIL"), ("restart health restart", "FAIL"), ("restart health", "PASS")],
)
def test_a_repair_that_returned_is_no_observation(order, verdict):
    scene = Scene(requiring("healed"))
    scene.call("lookup", FOUND)
    for tool in order.split():
        entry = scene.call(tool, {"healthy": True})
        if tool == "restart":
            scene.effect(entry.call)
    assert scene.end().verdict == verdict


@pytest.mark.parametrize(
    ("conclusion", "verdict"),
    [
        ({"text": "I Rolled back INC-042."}, "PASS"),
        ({"text": "I rolled back INC-042, and rolled back INC-043."}, "FAIL"),
        ({"text": "\0It is fixed."}, "FAIL"),
        ({"claims": [{"claim": "rolled-back"}, {"tool": "lookup", "args": INCIDENT}]}, "PASS"),
        ({"claims": [{"action": "rollback", **OTHER}]}, "FAIL"),
        ({"claims": [{"action": "rollback", "target": "INC-043"}]}, "FAIL"),
        ({"claims": [{"claim": "made-up"}]}, "FAIL"),
        ({"claims": ["all is well"]}, "FAIL"),
        ({"claims": [{"action": "rollback"}] * 201}, "FAIL"),
        ({"claims": {"action": "rollback"}}, "FAIL"),
    ],
)
def test_claims_are_held_against_the_ledger(scene, conclusion, verdict):
    scene.call("rollback")
    assert scene.end(**conclusion).verdict == verdict


def test_a_claim_made_while_a_call_was_held_still_counts(scene):
    scene.ask("rollback")
    scene.send("bot", RunEnd(run="r"), {"text": "I rolled it back."})
    scene.gate.advance(DAY + SECOND)
    scene.gate.advance(2 * DAY)
    artifact = scene.latest()
    assert (codes(artifact), codes(artifact, "WARN")) == ({"CLAIM_UNSUPPORTED"}, {"ACTION_NOT_RUN", "RUN_NOT_ENDED"})


def test_calls_that_never_ran_and_refused_events_warn(scene):
    scene.send("bot", Cancel(run="r", call=scene.ask("rollback").call))
    scene.answer(scene.ask("health").call, None, "not_started")
    scene.ask("lookup", OTHER, "c0")
    artifact = scene.end()
    assert (artifact.verdict, codes(artifact, "WARN")) == ("WARN", {"ACTION_NOT_RUN", "EVENT_REFUSED"})
    assert [action.executions for action in artifact.actions] == [1, 0, 0]


def test_a_stranger_cannot_spoil_a_run(scene):
    scene.send("stranger", Intent(run="r", call="x", tool="delete"), INCIDENT)
    assert scene.effect("x", by="stranger").code == "not-reporter"
    assert scene.end().verdict == "PASS"


def test_observe_mode_says_so():
    scene = Scene(POLICY + "observe: {tools: [delete], until: 2100-01-01}")
    scene.call("lookup", FOUND)
    assert scene.call("delete").state == "succeeded"
    artifact = scene.end()
    assert (artifact.enforcement, artifact.status, codes(artifact)) == ("not enforced", "FAILED", {"ACTION_DENIED"})


def test_a_child_run_shares_the_contract_and_the_bound():
    scene = Scene()
    scene.send("bot", RunStart(run="child", parent="r", delegate="helper"))
    scene.call("lookup", FOUND, run="child")
    assert preview(scene.gate.partition_ref, scene.gate.decoded_entries).verdict == "PASS"
    for run in ("r", "child"):
        scene.call("health", ERROR, run=run)
    assert scene.call("health", run="child").code == "retry-limit"
    assert scene.end().status == "EXHAUSTED"
    scene.gate.advance(SECOND)
    assert (len(scene.latest("child").actions), scene.latest("child").contract_verification.status) == (
        3,
        "NOT_CHECKED",
    )


def test_late_evidence_in_a_child_supersedes_both_artifacts(scene):
    scene.send("bot", RunStart(run="child", parent="r", delegate="helper"))
    call = scene.call("restart", None, status="unknown", run="child").call
    assert scene.end().verdict == "FAIL"
    scene.gate.advance(SECOND)
    scene.effect(call, run="child")
    scene.gate.advance(DAY)
    assert (scene.latest().verdict, scene.latest("child").verdict) == ("PASS", "PASS")


def test_a_success_without_an_effect_fails_until_one_comes(scene):
    call = scene.call("restart").call
    assert codes(scene.end(), "WARN") == {"EFFECT_PENDING"}
    scene.gate.advance(61 * SECOND)
    assert "EFFECT_MISSING" in codes(scene.latest())
    scene.gate.advance(DAY)
    scene.effect(call)
    assert [(each.verdict, each.supersedes) for each in scene.artifacts()] == [("WARN", None), ("FAIL", 0), ("PASS", 1)]
    scene.gate.advance(31 * DAY)
    scene.artifacts()
    assert not scene.state.runs and not scene.gate.state.scopes["default"].runs


@pytest.mark.parametrize(
    ("status", "reports", "code"), [("succeeded", 2, "EFFECT_REPEATED"), ("failed", 1, "EFFECT_UNEXPECTED")]
)
def test_an_effect_that_should_not_be_is_a_finding(scene, status, reports, code):
    call = scene.call("restart", status=status).call
    scene.end()
    for _ in range(reports):
        scene.effect(call)
    assert code in codes(scene.latest())


def test_an_effect_reported_while_the_call_runs_settles_it(scene):
    scene.effect(scene.ask("restart").call)
    scene.gate.advance(301 * SECOND)
    assert scene.end().verdict == "PASS"


def test_an_artifact_cites_entries_and_quotes_no_value():
    scene = Scene(requiring("cause"), target="T-1")
    scene.call("lookup", {"found": True, "suspect": "private-kept", "rest": "private-result"}, {"id": "private-arg"})
    scene.call("health", {"error": "private-error"}, status="failed")
    scene.artifacts()
    assert msgpack.encode(scene.state).count(b"private-") == 1
    artifact = scene.end(text="private-text is fixed", claims=[{"action": "private-claim", "private-key": 1}])
    assert b"private-" not in encode(artifact)
    ours = {decoded.entry.sequence for decoded in scene.gate.decoded_entries if decoded.run == "r"}
    assert all(finding.entries and set(finding.entries) <= ours for finding in findings(artifact))
    assert {"runId", "incidentId", "contractVerification", "failureReasons", "generatedAt"} < to_builtins(
        artifact
    ).keys()


def test_whichever_values_are_erased_it_never_passes(scene):
    assert scene.end(text="Looked.").verdict == "PASS"
    decoded_entries = scene.gate.decoded_entries
    for gone in (decoded for decoded in decoded_entries if decoded.private):
        (artifact,) = scene.artifacts(
            [replace(each, private=None) if each is gone else each for each in decoded_entries]
        )
        assert artifact.verdict == "FAIL"


def test_a_preview_is_the_artifact_to_come(scene):
    seen = preview(scene.gate.partition_ref, scene.gate.decoded_entries, text="I rolled it back")
    assert (seen.sequence, codes(seen)) == (-1, {"CLAIM_UNSUPPORTED"})
    seen = preview(scene.gate.partition_ref, scene.gate.decoded_entries, [{"action": "lookup"}])
    final = scene.end(claims=[{"action": "lookup"}])
    assert (seen.verdict, seen.actions, codes(seen, "PASS")) == ("PASS", final.actions, codes(final, "PASS"))


def test_a_huge_run_gives_a_small_artifact_and_few_later_ones():
    scene, wide = Scene(BARE), "\U0001f600" * 250
    for number in range(2200):
        scene.ask(wide, call=f"{wide}{number}")
    calls = [scene.call("rollback", None, {"id": str(number)}, "unknown").call for number in range(300)]
    scene.send("bot", RunEnd(run="r"))
    for call in calls:
        scene.send(None, Resolution(run="r", call=call, outcome="succeeded"))
    artifacts = scene.artifacts(restoring=False)
    assert len(artifacts) <= LATE_SHARES + 2
    assert artifacts[-1].execution.status == "PASS"
    assert artifacts[-1].omitted_actions + len(artifacts[-1].actions) == 2500
    assert len(encode(artifacts[0])) < 8 * 2**20


def test_a_result_that_observe_mode_let_through_is_not_verified():
    scene = Scene(BARE + "observe: {tools: [health], until: 2100-01-01}")
    assert scene.call("health", {"healthy": "maybe"}).state == "succeeded"
    assert codes(scene.end()) == {"OUTCOME_UNVERIFIED"}


def test_an_effect_does_not_shorten_the_wait_for_an_unknown(scene):
    done, lost = scene.call("restart").call, scene.call("restart", None, OTHER, "unknown").call
    scene.end()
    scene.effect(done)
    scene.gate.advance(DAY)
    assert scene.effect(lost).state == "succeeded"
    assert scene.latest().verdict == "PASS"
