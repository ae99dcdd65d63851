"""The server in front of a shared deployment."""

from contextlib import closing

import pytest

from callgate import NotPermitted, UsageError
from callgate.errors import LogUnavailable
from callgate.log.kafka.log import KafkaLog
from tests.support.world import World, eventually
from tests.web.support import POLICY, SMALL, Served


def test_several_partitions_and_scopes(broker, tmp_path):
    with closing(World(tmp_path, broker, partitions=3)) as world, closing(Served(world)) as served:
        partition = served.gate.connection.partition
        by_partition = [
            [scope for scope in map("team-{}".format, range(20)) if partition(scope) == p] for p in range(3)
        ]
        scopes = [each[0] for each in by_partition] + [by_partition[0][1]]
        runs = {scope: served.remote("bot", "agent", scope=scope).run(id="r") for scope in scopes}
        for scope, run in runs.items():
            served.hold(run, {"order": scope, "amount": 500}, id="c")
        served.settle()

        admin = served.admin()
        assert sorted(each["scope"] for each in admin.get("/api/calls").json()["calls"]) == sorted(scopes)
        assert (admin.get("/api/pulse").json()["held"], admin.get("/api/runs/r").status_code) == (4, 409)
        for scope, run in runs.items():
            dana = served.as_("dana", "approver", scope=scope)
            [held] = dana.get("/api/calls").json()["calls"]
            assert scope in dana.get("/api/runs/r/calls/c").json()["args"]
            answer = dana.post("/api/runs/r/calls/c/approval", json={"hold": held["hold"], "approve": True})
            assert answer.json()["state"] == "approved"
            world.call(run, "refund", {"order": scope, "amount": 500}, id="c")
        assert [args["order"] for args in world.effects()] == scopes

        near = served.remote("dana", "approver", scope=scopes[0])
        assert eventually(lambda: {call.scope for call in near.calls()}) == {scopes[0]}
        with pytest.raises(UsageError, match="partition 1"):
            near.connection.log.run(near.connection.log.read("verdicts", 1, 0))

        assert admin.post("/api/freeze", json={"frozen": True}).json()["freezes"]
        for run in runs.values():
            with pytest.raises(NotPermitted):
                world.call(run, "refund", SMALL)


@pytest.mark.parametrize("world", ["kafka"], indirect=True)
def test_a_server_waits_for_a_log_that_is_unavailable_at_its_start(world, monkeypatch, caplog):
    world.apply(POLICY)
    world.stop()
    faults, end = [LogUnavailable("no leader yet")], KafkaLog.end

    async def flaky(*args):
        if faults:
            raise faults.pop()
        return await end(*args)

    monkeypatch.setattr(KafkaLog, "end", flaky)
    with closing(Served(world, policy=None)) as served:
        assert served.client().get("/healthz").text == "ok\n"
    assert "waiting for the log: no leader yet" in caplog.text
