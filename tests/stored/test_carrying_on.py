"""This version carries on from each piece of state that `scenarios/left.py` left in a format's full sample."""

import pytest

from callgate import NotPermitted, Refused
from callgate.records.events import Result
from callgate.records.times import HOUR
from tests.stored.archives import FORMATS, opened, stored_entries
from tests.stored.sample import Sample
from tests.stored.scenarios.left import NONCE
from tests.support.expect import hold, works


@pytest.fixture(scope="module", params=FORMATS)
def world(request, tmp_path_factory):
    """The tests share a deployment, since a gate takes a while to read it. Each uses state that no other does."""
    with opened(request.param, tmp_path_factory.mktemp("sample")) as world:
        world.now = stored_entries(world)[-1].entry.time + HOUR
        world.gate = world.connect(scope="left", clock=lambda: world.now)
        yield world


@pytest.fixture
def run(world):
    return world.gate.run("bot", id="open")


def refused(world, run, tool, args, code):
    before = world.effects()
    with pytest.raises(NotPermitted) as refusal:
        world.call(run, tool, args)
    assert world.effects() == before
    assert [call.code for call in world.gate.calls() if call.id == refusal.value.call] == [code]


def test_a_limit_counts_finished_granted_and_running_calls(world, run):
    refused(world, run, "pay", {"amount": "399.76"}, "limit-exceeded")
    works(world, run, "pay", {"amount": "399.75"})


def test_a_run_keeps_its_facts_and_shares_them_only_with_its_child(world, run):
    child = world.gate.run("helper", id="open-child")
    works(world, run, "refund", {"order": "o-1"})
    works(world, child, "refund", {"order": "o-1"})
    refused(world, child, "find", {}, "not-delegated")
    refused(world, run, "refund", {"order": "o-2"}, "no-allow")
    refused(world, world.gate.run("bot"), "refund", {"order": "o-1"}, "no-allow")


def test_a_spent_fact_stays_spent(world, run):
    refused(world, run, "redeem", {"ticket": "spent"}, "fact-missing")
    works(world, run, "redeem", {"ticket": "unspent"})


def test_labels_stay_on_a_run_and_on_what_it_stored(world, run):
    refused(world, run, "send", {}, "denied")
    refused(world, world.gate.run("helper", id="open-child"), "send", {}, "denied")
    with world.gate.run("bot") as clean:
        works(world, clean, "send", {})
        works(world, clean, "file", {"name": "notes"})
        refused(world, clean, "send", {}, "denied")


def test_a_hold_keeps_its_first_vote(world, run):
    assert hold(world, run, "wipe", {"disk": "a"}).call == "one-vote"
    with pytest.raises(Refused) as again:
        world.gate.approver("dana").approve("one-vote")
    assert again.value.code == "already-approved"
    assert world.gate.approver("erin").approve("one-vote") == "approved"
    works(world, run, "wipe", {"disk": "a"})


def test_an_approved_call_runs_once(world, run):
    works(world, run, "wipe", {"disk": "b"}, id="approved")
    hold(world, run, "wipe", {"disk": "b"})


def test_a_granted_call_is_claimed(world, run):
    works(world, run, "pay", {"amount": 100}, id="granted")


def test_a_running_call_takes_its_result(world):
    result = Result(run="open", call="running", nonce=NONCE, status="succeeded")
    assert world.send(world.gate, "bot", result, b'"done"').state == "succeeded"


def test_a_delegation_and_the_request_of_its_run_last(world):
    run = world.gate.run("bot", id="for-dana")
    works(world, run, "sign", {})
    refused(world, run, "find", {}, "not-delegated")
    works(world, world.gate.run("bot", on_behalf_of="dana", request="Now sign this"), "sign", {})
    assert run.end()
    assert [action.state for action in run.artifact().actions] == ["succeeded", "blocked"]


def test_a_freeze_holds_until_it_is_lifted(world, run):
    refused(world, run, "halted", {}, "frozen")
    world.gate.admin.unfreeze("left", tool="halted")
    works(world, run, "halted", {})


def test_a_revoked_key_stays_revoked_and_the_others_still_count(world):
    sample = Sample(world.folder)
    starts = [sample.record("run-start", by, scope="left", run=by, id=by, time=world.now) for by in ("temp", "bot")]
    world.inject("events", *((b"left", *each) for each in starts))
    assert [each.entry.code for each in stored_entries(world)[-2:]] == ["revoked-key", ""]


def test_a_finished_run_never_reopens(world):
    with pytest.raises(NotPermitted), world.gate.run("bot", id="finished"):
        pass
    assert stored_entries(world)[-1].entry.code == "run-ended"
