"""The JSON API, as a client in another language uses it."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import pytest

from callgate.web import middleware
from callgate.web.app import create_app
from tests.support.programs import program
from tests.support.world import eventually
from tests.web.support import LARGE, POLICY, SMALL

ROOT = Path(__file__).parents[2]
REFUND = {"tool": "refund"}


def start(bot, **form):
    return "/api/runs/" + quote(bot.post("/api/runs", json=form).json()["runId"], safe="")


def test_a_held_call_from_start_to_artifact(served_on_both):
    served = served_on_both
    bot, dana = served.as_("bot", "agent"), served.as_("dana", "approver")
    run = start(bot, request="Refund order 1")
    held = bot.post(f"{run}/calls", params=REFUND | {"id": "c"}, json=LARGE)
    assert (held.status_code, held.json()["error"], held.json()["callId"]) == (423, "approval-pending", "c")
    assert bot.post(f"{run}/calls/c/claim", params=REFUND, json=LARGE).status_code == 423
    assert bot.post(f"{run}/end").json()["open"]

    [listed] = eventually(lambda: dana.get("/api/calls").json()["calls"])
    seen = dana.get(f"{run}/calls/c").json()
    assert (json.loads(seen["args"]), seen["prompt"]) == (LARGE, "Refund order 1")
    assert seen["needs"][0]["condition"] == "args.amount > 200"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bot.get, f"{run}/calls/c/state", params={"wait": 20})
        stale = dana.post(f"{run}/calls/c/approval", json={"hold": listed["hold"] + 1, "approve": True})
        assert (stale.status_code, stale.json()["error"], waiting.done()) == (409, "no-such-hold", False)
        assert dana.post(f"{run}/calls/c/approval", json={"hold": seen["hold"], "approve": True}).is_success
        assert waiting.result(5).json()["state"] == "approved"

    assert bot.post(f"{run}/calls/c/claim", params=REFUND, json=LARGE | {"amount": 900}).status_code == 403
    grant = bot.post(f"{run}/calls/c/claim", params=REFUND, json=LARGE).json()
    assert 0 < grant["startWithinMs"] <= 30_000
    assert bot.post(f"{run}/calls/c/claim", params=REFUND, json=LARGE).status_code == 409
    report = bot.post(f"{run}/calls/c/result", params={"nonce": grant["nonce"], "status": "succeeded"}, json="paid")
    assert report.json() == {"result": "paid"}
    assert not bot.post(f"{run}/end").json()["open"]

    artifact = eventually(lambda: dana.get(run).json()["artifact"])
    assert [(each["state"], each["approvers"]) for each in artifact["actions"]] == [("succeeded", ["dana"])]
    assert bot.get(f"{run}/calls/c/state").json()["state"] == "succeeded"
    assert {(each.principal, each.custodian) for *_, each in served.gate.admin.keys("default")} == {
        ("bot", "callgate serve"),
        ("dana", "callgate serve"),
    }


def test_the_gate_judges_the_bytes_as_sent_and_an_agent_learns_no_reason(served):
    bot = served.as_("bot", "agent")
    run = start(bot)
    for tool, args, code in [
        ("refund", b'{"order":"o-1","amount":500,"amount":5}', "bad-payload"),
        ("price", b'{"amount":1e999}', "bad-payload"),
        ("price", b"\xff", "bad-payload"),
        ("delete", b"{}", "unknown-tool"),
    ]:
        refusal = bot.post(f"{run}/calls", params={"tool": tool}, content=args)
        assert (refusal.status_code, served.world.last_code()) == (403, code)
        assert refusal.json().keys() == {"error", "message", "runId", "callId"}
        assert (refusal.json()["error"], refusal.json()["message"]) == ("not-permitted", "action not permitted")
    exact = b'{ "amount" :5,\n"order":"\\u006f"}'
    assert bot.post(f"{run}/calls", params=REFUND, content=exact).json()["state"] == "granted"
    assert served.world.decoded_entries()[-1].private.payload == exact


def test_a_credential_in_a_result_comes_back_masked(served):
    bot, secret = served.as_("bot", "agent"), "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    run = start(bot)

    def report(status, result):
        call = bot.post(f"{run}/calls", params={"tool": "find"}, json={"order": "o"}).json()["callId"]
        nonce = bot.post(f"{run}/calls/{call}/claim", params={"tool": "find"}, json={"order": "o"}).json()["nonce"]
        return bot.post(f"{run}/calls/{call}/result", params={"nonce": nonce, "status": status}, content=result)

    for status in ("succeeded", "failed"):
        assert report(status, json.dumps({"key": secret})).json() == {"result": {"key": "[masked]"}}
    assert report("succeeded", json.dumps(served.token("dana", "approver"))).json() == {"result": "[masked]"}
    assert report("unknown", json.dumps(secret)).json() == {"result": None}
    assert report("succeeded", "{cut off").json()["error"] == "result-withheld"


def test_a_result_of_any_size_gives_its_call_an_outcome(served, monkeypatch):
    monkeypatch.setitem(middleware._LIMITS, "result", 10 * 2**20)
    served.world.apply(POLICY.replace("find: {", "find: {large_results: true, "))
    bot, large = served.as_("bot", "agent"), b'"%s"' % (b"x" * 9 * 2**20)
    run = start(bot)

    def report(tool, args, result):
        call = f"{run}/calls/" + bot.post(f"{run}/calls", params={"tool": tool}, json=args).json()["callId"]
        nonce = bot.post(f"{call}/claim", params={"tool": tool}, json=args).json()["nonce"]
        answer = bot.post(f"{call}/result", params={"nonce": nonce, "status": "succeeded"}, content=result)
        return answer.status_code, bot.get(f"{call}/state").json()["state"], answer.json()

    assert report("refund", SMALL, large)[:2] == (409, "withheld")
    assert report("find", {"order": "o"}, large) == (200, "succeeded", {"result": None, "oversize": len(large)})
    assert json.loads(served.world.decoded_entries()[-1].private.payload) == {"sha256": sha256(large).hexdigest()}
    assert report("find", {"order": "o"}, large + b" " * 2**21)[:2] == (413, "unknown")


def test_an_executor_claims_what_an_agent_asked_for(served):
    bot, one, ship = served.as_("bot", "agent"), served.as_("one", "executor"), {"tool": "ship"}
    run = start(bot)
    for call in ("a", "b"):
        bot.post(f"{run}/calls", params=ship | {"id": call}, json={"order": "o"})
    assert bot.post(f"{run}/calls/b/cancel").json()["state"] == "cancelled"
    claims = [(bot, "a"), (one, "b"), (one, "a")]
    answers = [who.post(f"{run}/calls/{call}/claim", params=ship, json={"order": "o"}) for who, call in claims]
    assert [answer.status_code for answer in answers] == [403, 403, 200]


@pytest.mark.parametrize("world", ["kafka"], indirect=True)
def test_with_no_verdict_only_an_executors_call_may_yet_run(served_on_both):
    bot = served_on_both.as_("bot", "agent")
    run = start(bot)
    served_on_both.world.stop()
    served_on_both.server.watcher.connection.timeout = 0.3
    answers = [bot.post(f"{run}/calls", params={"tool": tool}, json={"order": "o"}) for tool in ("ship", "find")]
    assert [answer.json()["error"] for answer in answers] == ["outcome-unknown", "unavailable"]


@pytest.mark.parametrize("name", ["a/b?c#d %2F", "..", "=x", "é"])
def test_any_id_can_be_named(served, name):
    bot, dana, segment = served.as_("bot", "agent"), served.as_("dana", "approver"), "=" + quote(name, safe="")
    start(bot, id=name)
    bot.post(f"/api/runs/{segment}/calls", params=REFUND | {"id": name}, json=SMALL)
    served.settle()
    seen = dana.get(f"/api/runs/{segment}/calls/{segment}").json()
    assert (seen["runId"], seen["callId"]) == (name, name)


def test_a_request_may_end_in_half_an_emoji(served):
    half = b'{"request":"cut \\ud83d"}'
    answer = served.as_("bot", "agent").post("/api/runs", content=half, headers={"content-type": "application/json"})
    assert answer.json()["open"] is True


def test_bad_input_names_its_field(served):
    bot, dana = served.as_("bot", "agent"), served.as_("dana", "approver")
    chunks = (b" " * 2**20 for _ in range(9))
    for answer, status, field in [
        (bot.post("/api/runs", json={"reqest": "x"}), 422, "reqest"),
        (bot.post("/api/runs", json={"id": "a\nb"}), 422, "id"),
        (bot.post("/api/runs", content=b"{", headers={"content-type": "application/json"}), 422, "body"),
        (bot.post("/api/runs", content=b" " * (2**20 + 1)), 413, "body"),
        (bot.post("/api/runs/r/calls", params=REFUND, content=chunks), 413, "body"),
        (bot.post("/api/runs/r/calls", json={}), 422, "tool"),
        (dana.post("/api/runs/r/calls/c/approval", json={"hold": 1, "approve": "no"}), 422, "approve"),
        (dana.get("/api/runs", params={"cursor": "x"}), 422, "cursor"),
        (dana.get("/api/runs/%ff"), 422, "run"),
        (dana.get("/api/runs/none"), 404, "run"),
        (dana.get("/api/runs/r/events", headers={"Last-Event-ID": "x"}), 422, "Last-Event-ID"),
    ]:
        assert (answer.status_code, answer.json()["field"]) == (status, field)
    assert dana.delete("/api/runs").json()["error"] == "method-not-allowed"


def test_the_published_openapi_is_current():
    published = json.loads((ROOT / "schemas/openapi.json").read_text())
    assert published == create_app().openapi(), "run: python -m callgate.web.app > schemas/openapi.json"


def test_schemathesis_finds_no_server_error(served, tmp_path):
    command = program("schemathesis")
    with served.gate.run("bot", id="r") as run:
        served.hold(run, id="c")
    # With real ids in the paths, requests get past the look-up. A wait or a stream would only keep the fuzzer idle.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.run" = "r"\n"path.call" = "c"\n"query.wait" = 0\n')
    token = served.token("dana", "agent", "approver")
    options = "--checks not_a_server_error --seed 1 --max-examples 8 --phases fuzzing --generation-database none"
    arguments = [ROOT / "schemas/openapi.json", "--url", served.url, "--exclude-path-regex", "/events$"]
    done = subprocess.run(
        [command, "run", *arguments, *options.split(), "-H", f"Authorization: Bearer {token}"],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert 'route="get_call",status="200"' in served.admin().get("/metrics").text


def test_the_typescript_example(served):
    token = served.world.cli("keys", "token", "bot").stdout.strip()
    command = [program("node"), "--experimental-strip-types", "--no-warnings", ROOT / "examples/typescript/refund.ts"]
    served.world.cli("policy", "apply", ROOT / "examples/typescript/policy.yaml")
    env = os.environ | {"CALLGATE_URL": served.url, "CALLGATE_TOKEN": token}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as example:
        dana = served.gate.approver("dana")
        [held] = dana.pending(wait=20)
        time.sleep(0.1)
        assert example.poll() is None
        dana.approve(held)
        lines = example.communicate(timeout=20)[0].splitlines()
    assert (example.returncode, lines) == (
        0,
        ["refunded 40 on o-17", "action not permitted", "waiting for approval", "refunded 500 on o-18"],
    )
