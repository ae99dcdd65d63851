"""Payloads that other languages make easily and Python's libraries do not read."""

import json

from tests.adapters.scene import SECRET
from tests.support.world import eventually
from tests.web.support import SMALL

CUT = "cut \ud83d"


def reported(bot, call, args, result):
    path, tool = f"/api/runs/r/calls/{call}", {"tool": "refund"}
    assert bot.post("/api/runs", json={"id": "r"}).is_success
    assert bot.post("/api/runs/r/calls", params=tool | {"id": call}, content=json.dumps(args)).is_success
    nonce = bot.post(f"{path}/claim", params=tool, content=json.dumps(args)).json()["nonce"]
    return bot.post(f"{path}/result", params={"nonce": nonce, "status": "succeeded"}, content=result)


def test_half_an_emoji_is_given_back_unchanged_and_can_be_read_later(served):
    bot, dana = served.as_("bot", "agent"), served.as_("dana", "approver")
    report = reported(bot, "c", SMALL | {"order": CUT}, json.dumps(f"{CUT} {SECRET}"))
    assert report.json() == {"result": f"{CUT} [masked]"}
    assert bot.post("/api/runs/r/end", content=json.dumps({"text": CUT})).is_success
    eventually(lambda: dana.get("/api/runs/r").json()["artifact"])
    assert json.loads(dana.get("/api/runs/r/calls/c").json()["args"])["order"] == CUT


def test_a_result_that_is_too_deep_is_withheld_and_not_failed(served):
    bot = served.as_("bot", "agent")
    assert reported(bot, "c", SMALL, "[" * 600 + "]" * 600).json()["error"] == "result-withheld"
    assert bot.get("/api/runs/r/calls/c/state").json()["state"] == "withheld"
