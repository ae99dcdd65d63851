"""Who may read what, and that what is read is whole."""

import re
from itertools import islice

from callgate.records.events import Erasure, RunEnd
from callgate.web import paging
from callgate.web.app import create_app
from tests.support.world import eventually
from tests.web.support import SMALL, stream


def test_every_route_needs_its_credential(served):
    nobody, bot = served.client(), served.as_("bot", "agent")
    for path, methods in create_app().openapi()["paths"].items():
        for method, about in methods.items():
            url = re.sub(r"{\w+}", "1", path)
            assert nobody.request(method, url).status_code == (200 if path == "/healthz" else 401), path
            if about["tags"] == ["people"] or path == "/metrics":
                assert bot.request(method, url).status_code == 403, path
    assert bot.get("/relay/log/verdicts/0/end").status_code == 401


def test_scopes_roles_sites_and_revocation(served):
    served.hold(served.gate.run("bot", id="r"), id="c")
    served.settle()
    dana, far, admin = served.as_("dana", "approver"), served.as_("dana", "approver", scope="far"), served.admin()
    assert (len(dana.get("/api/runs").json()["runs"]), far.get("/api/runs").json()["runs"]) == (1, [])
    assert [far.get("/api/runs/r" + query).status_code for query in ("", "?scope=default")] == [404, 403]
    assert ["default" in who.get("/metrics").text for who in (dana, far)] == [True, False]
    for headers, status in [({"Host": "evil.example"}, 421), ({"Origin": "http://evil.example"}, 403), ({}, 200)]:
        assert dana.get("/api/calls", headers=headers).status_code == status
    assert "frame-ancestors 'none'" in dana.get("/").headers["content-security-policy"]
    assert admin.post("/api/runs/r/calls/c/approval", json={"hold": 1, "approve": True}).status_code == 403
    assert dana.post("/api/freeze", json={"frozen": True}).status_code == 403
    olga = served.client(served.world.cli("keys", "link", "olga", "--admin").stdout.split()[0])
    assert olga.post("/api/freeze", json={"frozen": True}).json()["freezes"]
    assert served.world.decoded_entries()[-1].entry.principal == "olga via callgate serve"
    with stream(dana, "/api/pulse/events") as messages:
        assert next(messages)[2]["held"] == 1
        served.world.cli("keys", "revoke", "dana")
        list(messages)  # it ends
    assert [who.get("/api/runs").status_code for who in (dana, far)] == [401, 200]


def test_a_key_for_every_scope_that_is_revoked_in_one_reads_no_more(served):
    dana = served.as_("dana", "approver", scope="")
    assert dana.get("/api/runs").status_code == 200
    [key] = [key for _, key, holder in served.gate.admin.keys("") if holder.principal == "dana"]
    served.gate.admin.revoke_key(key, "default")
    assert [dana.get(path).status_code for path in ("/api/runs", "/api/runs?scope=default", "/metrics")] == [401] * 3


def test_a_stream_resumes_with_no_gap_and_no_repeat(served_on_both):
    served, dana, path = served_on_both, served_on_both.admin(), "/api/runs/r/events"
    with served.gate.run("bot", id="r") as run:
        served.settle()
        with stream(dana, path) as messages:
            assert next(messages)[0] == "snapshot"
            served.world.call(run, "refund", SMALL)
            ids = [id for _, id, _ in islice((each for each in messages if each[1]), 2)]
    with stream(dana, path, headers={"Last-Event-ID": ids[-1]}) as messages:
        ids += [id for _, id, _ in islice((each for each in messages if each[1]), 2)]
    assert list(map(int, ids)) == [each.entry.sequence for each in served.world.decoded_entries() if each.run == "r"]


def test_a_summary_follows_its_run(served):
    admin = served.admin()

    def seen(*_):
        served.settle()
        return admin.get("/api/runs/r").json()

    with served.gate.run("bot", id="r") as run:
        states = [seen()["summary"]["connectionState"]]
        states.append(run.guard("refund", SMALL, lambda _: seen()["summary"]["connectionState"]))
        states += [seen()["summary"][name] for name in ("connectionState", "finalStatus")]
    assert states == ["LIVE", "RUNNING", "LIVE", None]
    eventually(lambda: seen()["artifact"])
    summary, events = seen()["summary"], seen()["events"]
    assert summary["eventTypes"] == ["EXECUTION_STARTED", "TOOL_CALL", "TOOL_RESULT", "EXECUTION_COMPLETED"]
    assert (summary["finalStatus"], summary["connectionState"], summary["eventCount"]) == ("done", "VERIFIED", 4)
    assert [summary[name] for name in ("baseUrl", "model", "sessionId", "incidentId")] == [None] * 4
    assert all(each["timestamp"] <= each["receivedAt"] and each["sessionId"] is None for each in events)

    odd = served.world.message(served.gate, served.gate.signer("bot"), RunEnd(scope="default", run="r"), time=2**62)
    served.world.inject("events", odd)
    assert seen()["events"][-1]["timestamp"] == seen()["events"][-1]["receivedAt"]


def test_pages_tallies_and_erasure(served, monkeypatch):
    monkeypatch.setattr(paging, "EXAMINED", 2)
    for number in range(9):
        with served.gate.run("other" if number % 3 else "bot", id=f"r{number}", request="private") as run:
            served.world.call(run, "refund", {"order": "private", "amount": 100}, id="c")
    served.settle()
    admin, found, cursor = served.admin(), [], ""
    while cursor is not None:
        page = admin.get("/api/runs", params={"scope": "default", "principal": "other", "limit": 2, "cursor": cursor})
        found, cursor = found + [each["runId"] for each in page.json()["runs"]], page.json()["next"]
    assert found == ["r8", "r7", "r5", "r4", "r2", "r1"]
    seen = admin.get("/api/overview").json()
    assert (sum(each["allowed"] for each in seen["periods"]), seen["limits"][0]["used"]) == (9, "900")
    assert 'callgate_verdicts_total{decision="ALLOW",scope="default"} 9.0' in admin.get("/metrics").text

    entry = admin.get("/api/runs/r0").json()["events"][1]["id"]
    paths = ["/api/runs/r0", "/api/runs/r0/calls/c", f"/api/runs/r0/entries/{entry}", f"/api/runs/r1/entries/{entry}"]
    assert all('"private"' in admin.get(path).text.replace("\\", "") for path in paths)
    connection = served.gate.connection
    connection.command(connection.credentials.signer(), Erasure(scope="default", run="r0"))
    served.settle()
    answers = [admin.get(path).json() for path in paths]
    assert [answers[0]["summary"]["prompt"], answers[1]["args"], *(a["payload"] for a in answers[2:])] == [None] * 4


def test_an_idle_server_keeps_time_and_leaves_the_log_alone(served, monkeypatch):
    served.world.apply(served.world.policy_file.read_text().replace("15m", "300ms"))
    served.hold(served.gate.run("bot"))
    admin, watcher, steps = served.admin(), served.server.watcher, []
    eventually(lambda: admin.get("/api/calls?state=expired").json()["calls"])
    watcher.stopping.wait(0.3)
    monkeypatch.setattr(watcher.connection.log, "transaction", lambda: steps.append(1))
    watcher.stopping.wait(0.3)
    assert (admin.get("/api/pulse").json()["held"], steps) == (0, [])
