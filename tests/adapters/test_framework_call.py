import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from callgate import NotPermitted, UsageError
from callgate.adapters.framework_call import FrameworkCall
from callgate.client.modes import BLOCKING
from callgate.log.protocol import run_now

POLICY = """
version: 1
name: any
principals: {bot: [agent]}
tools:
  send: {effect: write, args: {letter: any}}
rules:
  - allow: [send]
"""


class Letter(BaseModel):
    to: set[str]
    fee: Decimal
    bcc: str = Field(exclude=True)
    word: SecretStr


def test_the_gate_sees_what_a_serializer_would_hide_and_the_tool_gets_a_private_copy(embedded):
    gate, envelope = embedded.connect(POLICY), Letter(to={"b", "a", "c"}, fee="0.10", bcc="x", word="open")
    received = []
    with gate.run() as run:
        run_now(FrameworkCall(run, "send").perform(BLOCKING, {"letter": envelope}, (), received.append))
    assert received == [{"letter": envelope}] and received[0]["letter"] is not envelope
    seen = {"to": ["a", "b", "c"], "fee": "0.10", "bcc": "x", "word": "open"}
    assert json.loads(list(gate.calls())[-1].args) == {"letter": seen}


@pytest.mark.parametrize("given", [None, "", "a\nb", "\u202e" * 300, "\ud800"], ids=ascii)
def test_any_id_from_a_provider_names_one_call(embedded, given):
    with embedded.connect(POLICY).run() as run:
        for _ in range(2):
            call = FrameworkCall(run, "send", given, "one turn")
            assert run_now(call.perform(BLOCKING, {"letter": 1}, (), lambda _: embedded.did("send"))) == "done"
    assert len(embedded.effects()) == 1


def test_a_developers_mistake_is_logged_and_not_shown_to_the_model(embedded, caplog):
    with embedded.connect(POLICY).run() as run, pytest.raises(NotPermitted):
        run_now(FrameworkCall(run, "send").perform(BLOCKING, {"letter": object()}, (), embedded.did))
    assert "no JSON form" in caplog.text and embedded.effects() == []


def test_a_call_outside_a_run_says_what_to_do(embedded):
    with pytest.raises(UsageError, match=r"inside `with gate\.run"):
        FrameworkCall(embedded.connect(POLICY), "send")
