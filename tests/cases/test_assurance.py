"""Assurance on both logs. Each test stops something, and shows that its twin, which differs in one fact, works."""

import asyncio

import pytest

import callgate
from callgate import NotPermitted, OutcomeUnknown, Refused
from callgate.client.recovery import Retry, arecover, recover
from tests.assurance.support import BARE, ERROR, FOUND, INCIDENT, POLICY, codes
from tests.assurance.test_contracts import BY_PURPOSE
from tests.support.world import eventually

QUICK = Retry(delay=0.001)


def scripted(world, tool, *outcomes):
    """A tool's body that counts its runs, and returns or raises each outcome in turn."""
    left = list(outcomes)

    def body(args):
        outcome = world.did(tool, args, left.pop(0))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return body


def superseding(run, earlier):
    return eventually(lambda: (latest := run.artifact()).sequence > earlier.sequence and latest)


def test_a_retry_past_the_bound_is_refused(world):
    gate = world.connect(POLICY)
    with gate.run("bot", target="INC-042") as run:
        for args in (b'{"id":"INC-042","detail":true}', b'{"detail": true, "id": "INC-042"}'):
            world.call(run, "lookup", args, ERROR)
        world.restart()
        with pytest.raises(NotPermitted):
            world.call(gate.run("bot", id=run.id), "lookup", INCIDENT | {"detail": True}, FOUND)
        assert (world.last_code(), len(world.effects())) == ("retry-limit", 2)
        gate.run("bot", id=run.id).end()
    assert (run.artifact().status, run.artifact().verdict) == ("EXHAUSTED", "FAIL")

    with gate.run("bot", target="INC-042") as run:
        assert recover(run, "lookup", INCIDENT, scripted(world, "lookup", ERROR, FOUND), retry=QUICK) == FOUND
    artifact = run.artifact()
    assert (artifact.status, artifact.verdict, artifact.recovery.attempts) == ("RECOVERED", "PASS", 2)


def test_only_real_evidence_passes(world):
    gate = world.connect(POLICY)

    def verdict(result, args=INCIDENT, text="", **claim):
        with gate.run("bot", target="INC-042") as run:
            world.call(run, "lookup", args, result)
            run.conclude(text, [claim] if claim else [])
        return run.artifact().verdict

    assert verdict(ERROR) == "FAIL"
    assert verdict(FOUND, {"id": "INC-043"}) == "FAIL"
    assert verdict(FOUND, text="I rolled back INC-042.") == "FAIL"
    assert verdict(FOUND, action="rollback") == "FAIL"
    assert verdict(FOUND, text="I looked INC-042 up.", action="lookup") == "PASS"


def test_a_result_cannot_be_borrowed_from_another_run(world):
    gate = world.connect(POLICY)
    with gate.run("bot", target="INC-042") as good, gate.run("bot", target="INC-042") as bad:
        world.call(good, "lookup", INCIDENT, FOUND, id="same")
        world.call(bad, "health", INCIDENT, {"healthy": True}, id="same")
    assert (good.artifact().verdict, codes(bad.artifact())) == ("PASS", {"REQUIRED_ACTION_MISSING"})


def test_an_unsupported_claim_fails_a_run_without_a_contract(world):
    gate = world.connect(BARE)
    for claimed, verdict in (("INC-043", "FAIL"), ("INC-042", "PASS")):
        with gate.run("bot") as run:
            world.call(run, "rollback", INCIDENT)
            run.conclude(claims=[{"action": "rollback", "args": {"id": claimed}}])
        assert run.artifact().verdict == verdict


def test_an_agent_cannot_pick_a_weaker_contract(world):
    gate = world.connect(BY_PURPOSE)
    with pytest.raises(NotPermitted), gate.run("bot", purpose="nothing-special"):
        pass
    with gate.run("bot", purpose="look") as run:
        for rejoined in (run, gate.run("bot", id=run.id, purpose="repair")):
            with pytest.raises(NotPermitted):
                world.call(rejoined, "rollback", INCIDENT)
    with gate.run("bot", purpose="repair") as run:
        world.call(run, "lookup", INCIDENT)
        world.call(run, "rollback", INCIDENT)
    assert (run.artifact().contract, run.artifact().verdict, len(world.effects("rollback"))) == ("strict", "PASS", 1)


def test_a_write_that_timed_out_is_not_repeated_until_it_is_resolved(world):
    gate = world.connect(BARE)
    body = scripted(world, "rollback", TimeoutError(), "done")
    with gate.run("bot") as run:
        for _ in range(2):
            with pytest.raises(OutcomeUnknown) as unknown:
                recover(run, "rollback", INCIDENT, body, retry=Retry(delay=0, on=(Exception,), read=True))
        assert len(world.effects()) == 1
        gate.admin.resolve("default", run.id, unknown.value.call, "failed", "nothing was rolled back")
        assert asyncio.run(arecover(run, "rollback", INCIDENT, body)) == "done"
    assert run.artifact().status == "RECOVERED"


def test_an_operator_settles_an_unknown_on_the_record(world):
    with world.connect(BARE).run("bot") as run, pytest.raises(OutcomeUnknown) as unknown:
        run.guard("rollback", INCIDENT, scripted(world, "rollback", ConnectionResetError()))
    first = run.artifact()
    world.cli("resolve", unknown.value.call, "succeeded", "--note", "seen in the deploy log")
    second = superseding(run, first)
    assert (codes(first), second.verdict, second.supersedes) == ({"OUTCOME_UNKNOWN"}, "PASS", first.sequence)
    assert "OUTCOME_RESOLVED" in codes(second, "PASS")


def test_effects_are_reconciled_with_grants(world):
    gate, keys = world.connect(BARE), []

    def restart(_):
        keys.append(callgate.current_call().key)
        raise TimeoutError

    with gate.run("bot") as run, pytest.raises(OutcomeUnknown):
        run.guard("restart", INCIDENT, restart)
    first = run.artifact()
    with pytest.raises(Refused, match="reporter"):
        gate.source("stranger").effect("restart", keys[0])
    gate.source("deployer").effect("restart", keys[0])
    second = superseding(run, first)
    assert (first.verdict, second.verdict) == ("FAIL", "PASS")

    for key in (f"{run.id}/never-granted", ""):
        with pytest.raises(Refused):
            gate.source("deployer").effect("restart", key)
    stray = eventually(lambda: [each for each in gate.artifacts() if each.run_id.startswith("effect-")])
    assert codes(stray[0]) == codes(superseding(run, second)) == {"EFFECT_WITHOUT_GRANT"}
