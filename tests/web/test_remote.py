"""The Python client, with credentials whose address is a URL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate import NotPermitted, Refused, Unavailable, UsageError
from callgate.web import relay
from tests.cases import test_spine as spine
from tests.web.support import LARGE, SMALL


def test_a_hold_is_awaited_approved_and_run_once(served_on_both):
    served, world = served_on_both, served_on_both.world
    file = world.folder / "bot.json"
    world.cli("keys", "add", "bot", "--url", served.url, "--out", file)
    bot, dana = world.connect(credentials=file), served.remote("dana", "approver")
    with bot.run(wait=20) as run, ThreadPoolExecutor() as pool:
        waiting = pool.submit(world.call, run, "refund", LARGE)
        [held] = dana.approver().pending(wait=10)
        with pytest.raises(Refused, match="finance"):
            served.remote("erin", "approver").approver().approve(held)
        with pytest.raises(Refused):
            bot.approver().approve(held)
        assert dana.approver().approve(held) == "approved"
        assert waiting.result(10) == "done"
    assert world.effects() == [LARGE]
    assert dana.run(id=run.id).artifact().actions[0].approvers == ["dana"]
    assert "running" in [verdict.state for verdict in bot.verdicts()]
    assert {holder.custodian for *_, holder in served.gate.admin.keys("default")} == {""}
    for feed in (bot.calls(), bot.artifacts()):
        with pytest.raises(UsageError, match="approver"):
            list(feed)


@pytest.mark.parametrize(
    "case",
    [spine.test_only_a_declared_call_runs, spine.test_arguments_are_strict_json, spine.test_a_call_id_means_one_call],
)
def test_the_spine_holds_through_the_server(served_on_both, case):
    world = served_on_both.world
    world.apply(spine.POLICY)
    remote = served_on_both.remote("bot", "agent")
    world.connect = lambda *_: remote
    case(world)


def test_feeds_show_one_scope(served):
    for scope in ("default", "other"):
        asyncio.run(served.remote("bot", "agent", scope=scope).run().aguard("refund", SMALL, str))
    dana = served.remote("dana", "approver")
    assert {call.scope for call in dana.calls()} == {"default"}
    log = dana.connection.log
    assert not [each for each in log.run(log.read("calls", 0, 0)) if b"other" in each.key + each.value]
    with pytest.raises(UsageError):
        log.run(log.read("ledger", 0, 0))


def test_nothing_runs_on_an_old_grant_or_without_the_server(served, monkeypatch):
    world, sent, published = served.world, [], relay._as_published
    monkeypatch.setattr(relay, "_as_published", lambda *args: sent.append(published(*args)) or sent[-1])
    run = served.remote("bot", "agent", timeout=0.7).run()
    world.call(run, "refund", SMALL)
    with pytest.raises(NotPermitted):
        world.call(run, "delete", SMALL)
    monkeypatch.setattr(relay, "_as_published", lambda *_: sent[1])
    with pytest.raises(Unavailable):
        world.call(run, "refund", SMALL)
    served.close()
    with pytest.raises(Unavailable):
        world.call(run, "refund", SMALL)
    assert world.effects() == [SMALL]
