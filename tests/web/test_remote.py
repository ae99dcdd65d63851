"""The Python client, with credentials whose address is a URL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate import NotPermitted, Refused, Unavailable, UsageError
from callgate.client.transport import http as transport
from callgate.records.events import RunStart
from callgate.web import relay_events
from tests.cases import test_spine as spine
from tests.support.world import eventually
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
    world, sent, published = served.world, [], relay_events.msgpack_response
    monkeypatch.setattr(relay_events, "msgpack_response", lambda replies: sent.append(replies) or published(replies))
    run = served.remote("bot", "agent", timeout=0.7).run()
    world.call(run, "refund", SMALL)
    with pytest.raises(NotPermitted):
        world.call(run, "delete", SMALL)
    monkeypatch.setattr(relay_events, "msgpack_response", lambda _: published(sent[1]))
    with pytest.raises(Unavailable):
        world.call(run, "refund", SMALL)
    served.close()
    with pytest.raises(Unavailable):
        world.call(run, "refund", SMALL)
    assert world.effects() == [SMALL]


def test_callers_who_wait_together_share_requests_and_signatures(served_on_both):
    served = served_on_both
    run, sizes = served.remote("bot", "agent").run(), [1] * 300 + [700_000] * 3

    async def echo(args):
        return args["order"][:4]

    async def together():
        orders = ({"order": f"{number:04} " + "x " * (size // 2)} for number, size in enumerate(sizes))
        return await asyncio.gather(*(run.aguard("find", order, echo) for order in orders))

    assert asyncio.run(together()) == [f"{number:04}" for number in range(len(sizes))]
    signatures = [each.entry.seal[:97] for each in served.world.decoded_entries() if each.entry.call]
    assert len(signatures) == 2 * len(sizes)
    assert len(set(signatures)) < len(sizes) / 2


def test_one_event_that_is_refused_or_repeated_holds_up_no_other(served_on_both, monkeypatch):
    monkeypatch.setattr(transport, "_PATIENCE", 0.05)
    served, bot = served_on_both, served_on_both.remote("bot", "agent")
    connection = bot.connection
    served.world.inject("verdicts", (b"default/a", b"stray", b""))

    def posted(run, scope="default", signer=bot.signer()):  # noqa: B008
        envelope = connection.envelope(signer, RunStart(scope=scope, run=run))
        connection.transport.post(envelope)
        return envelope

    stranger = served.gate.signer("other")
    first, *refused, last = posted("a"), posted("b", "far"), posted("c", signer=stranger), posted("d"), posted("e")
    assert [each.answer.result(10).run for each in (first, refused.pop(), last)] == ["a", "d", "e"]
    assert all("another key or scope" in str(each.answer.exception(10)) for each in refused)

    first.answer = type(first.answer)()
    connection.transport.post(first)
    eventually(lambda: served.world.decoded_entries()[-1].entry.code == "repeat")
    assert posted("f").answer.result(5).decision == "ALLOW"
    assert not first.answer.done()


def test_a_revoked_key_loses_its_long_polls(served):
    dana, bot = served.remote("dana", "approver").connection.log, served.as_("bot", "agent")
    run = served.gate.run("other", id="r")
    served.hold(run, id="c")
    served.settle()
    end = dana.run(dana.end("calls", 0))
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(dana.run, dana.read("calls", 0, end, wait=20))
        waiting = pool.submit(bot.get, "/api/runs/r/calls/c/state?wait=20")
        for name in ("dana", "bot"):
            served.world.cli("keys", "revoke", name)
        assert bot.post("/api/runs", json={}).status_code in (401, 403)
        assert waiting.result(5).status_code == 401
        served.world.call(run, "refund", SMALL)
        with pytest.raises(UsageError, match="revoked"):
            reading.result(5)
