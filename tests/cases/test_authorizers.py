"""Approvers that are programs. Each test stops something, and shows that its twin works."""

import gzip

import pytest

from callgate import ApprovalPending, NotPermitted
from callgate.client.authorizers import Arcade, Cerbos, WorkOS
from tests.authorizers.support import KEY, POLICY, Reply, payment, stand_in, vetoed
from tests.support.world import eventually

YES = b'{"authorized":true}'


@pytest.fixture
def service():
    with stand_in() as server:
        yield server


def test_only_boolean_true_in_time_is_a_yes(world, service):
    gate, workos = world.connect(POLICY), WorkOS(service.url, users={"bot": "om_1"}, api_key=KEY)
    zipped = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    with gate.approver("pdp").answering(workos, role="outside"), gate.run("bot", wait=20) as run:
        for amount, (reply, reason) in enumerate(
            [
                (Reply(b"<html>true</html>", headers={"Content-Type": "text/html"}), "not application/json"),
                (Reply(b"<html>true</html>"), "not strict JSON"),
                (Reply(b'{"authorized":false,"authorized":true}'), "not strict JSON"),
                (Reply(gzip.compress(YES), headers=zipped), "not strict JSON"),
                ("true", "not a JSON object"),
                ({"authorized": "true"}, "not a boolean"),
                ({"authorized": 1}, "not a boolean"),
                ({}, "undefined"),
                ({"authorized": False}, "said no"),
                (Reply(YES, 500), "status 500"),
                (Reply(YES, 307, {"Location": f"{service.url}/elsewhere"}), "status 307"),
                (Reply(YES + b" " * 2**20), "larger than 1 MiB"),
            ]
        ):
            service.answer = lambda request, reply=reply: reply
            assert reason in vetoed(world, run, payment(amount))
        assert len(service.requests) == amount + 1

        service.answer = lambda request: None
        with pytest.raises(NotPermitted):
            world.call(run, "quick", payment(1))
        service.answer = lambda request: Reply(YES)
        assert world.call(run, "pay", payment(100)) == "done"
    assert world.effects() == [payment(100)]


def test_silence_is_refused_on_the_record(world, service):
    gate = world.connect(POLICY)
    runner = gate.approver("pdp").answering(Cerbos(service.url), role="outside", timeout="200ms")
    with runner, gate.run("bot", wait=20) as run:
        assert vetoed(world, run, payment(1)) == "the authorizer gave no answer within 0.2 s"
    assert world.effects() == []


def test_a_yes_about_another_user_is_a_no(world, service):
    gate = world.connect(POLICY)
    gate.user("ada").delegate("bot", ttl="1h")
    runner = gate.approver("pdp").answering(Arcade(service.url, api_key=KEY), role="outside")
    with runner, gate.run("bot", on_behalf_of="ada", wait=20) as run:
        service.answer = lambda request: {"status": "completed", "user_id": "bot"}
        assert "another user" in vetoed(world, run, payment(1))
        service.answer = lambda request: {"status": "completed", "user_id": "ada"}
        world.call(run, "pay", payment(2))
    assert world.effects() == [payment(2)]


def test_a_yes_about_another_request_tool_or_resource_is_a_no(world, service):
    def allowing(request_id="", tool="pay", resource="account/a-1", kind="tool"):
        result = {"resource": {"id": resource, "kind": kind}, "actions": {tool: "EFFECT_ALLOW"}}
        return lambda request: {"requestId": request_id or request["requestId"], "results": [result]}

    gate = world.connect(POLICY)
    with gate.approver("pdp").answering(Cerbos(service.url), role="outside"), gate.run("bot", wait=20) as run:
        others = [{"request_id": "other"}, {"tool": "wire"}, {"resource": "account/a-2"}, {"kind": "report"}]
        for amount, other in enumerate(others):
            service.answer = allowing(**other)
            assert "not about this request" in vetoed(world, run, payment(amount))
        service.answer = allowing()
        world.call(run, "pay", payment(100))
    assert world.effects() == [payment(100)]


def test_a_yes_grants_nothing_by_itself(world):
    gate, asked = world.connect(POLICY), []
    with gate.approver("pdp").answering(lambda question: asked.append(question.args) or True, role="outside"):
        with gate.run("guest", wait=20) as run, pytest.raises(NotPermitted):
            world.call(run, "pay", payment(1))

        gate.user("ada").delegate("bot", ttl="1h")
        with gate.run("bot", on_behalf_of="ada") as run:
            with pytest.raises(ApprovalPending):
                world.call(run, "pay", payment(2), id="c")
            eventually(lambda: any(call.state == "approved" for call in gate.calls()))
            gate.user("ada").revoke("bot")
            with pytest.raises(NotPermitted):
                world.call(run, "pay", payment(2), id="c")

        with gate.run("bot", wait=20) as run:
            world.call(run, "pay", payment(3))
    assert (asked, world.effects()) == ([payment(2), payment(3)], [payment(3)])
