"""The retry helper, and what it makes of real clients' errors."""

import asyncio
import socket
import time

import httpx
import pytest

from callgate import ApprovalPending, NotPermitted, OutcomeUnknown
from callgate.client.recovery import Retry, arecover, recover
from callgate.client.tool_errors import is_lost, is_transient
from tests.assurance.support import BARE, ERROR, INCIDENT, POLICY
from tests.cases.test_assurance import QUICK, scripted


@pytest.mark.parametrize(
    ("tool", "first", "runs", "status"),
    [
        ("health", TimeoutError(), 2, "RECOVERED"),
        ("health", {"healthy": "malformed"}, 2, "RECOVERED"),
        ("lookup", '{"found": true, "id": "INC', 2, "RECOVERED"),
        ("lookup", ValueError(), 1, "FAILED"),
        ("rollback", ConnectionRefusedError(), 2, "RECOVERED"),
        ("rollback", ERROR, 1, "FAILED"),
        ("rollback", type("Slow", (TimeoutError,), {})(), 1, "FAILED"),
        ("rollback", BrokenPipeError(), 1, "FAILED"),
    ],
)
def test_retries_go_by_the_class_of_error(embedded, tool, first, runs, status):
    with embedded.connect(BARE).run("bot") as run:
        try:
            outcome = recover(run, tool, INCIDENT, scripted(embedded, tool, first, {"healthy": True}), retry=QUICK)
        except (ValueError, OutcomeUnknown) as error:
            outcome = error
    assert (len(embedded.effects()), run.artifact().status, outcome == {"healthy": True}) == (runs, status, runs == 2)


def test_it_stops_at_the_contracts_bound_with_the_real_error(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool
    async def health(id: str):
        embedded.did("health")
        raise TimeoutError("still down")

    async def agent():
        async with gate.run("bot") as run:
            with pytest.raises(TimeoutError, match="still down"):
                await arecover(run, health, INCIDENT, retry=QUICK)
        return run

    assert (asyncio.run(agent()).artifact().status, len(embedded.effects())) == ("EXHAUSTED", 2)


def test_a_refusal_or_a_hold_is_not_retried(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        with pytest.raises(NotPermitted):
            recover(run, "delete", INCIDENT, print, retry=Retry(on=(Exception,)))
        with pytest.raises(ApprovalPending) as held:
            recover(run, "rollback", INCIDENT, print, retry=Retry(on=(Exception,)))
        run.cancel(held.value.call)
    assert [action.state for action in run.artifact().actions] == ["blocked", "cancelled"]


def test_it_backs_off(embedded, monkeypatch):
    pauses = []
    with embedded.connect(BARE).run("bot") as run, monkeypatch.context() as patch:
        patch.setattr(time, "sleep", pauses.append)
        assert recover(run, "lookup", INCIDENT, lambda _: ERROR, retry=Retry(4, delay=1, max_delay=4)) == ERROR
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, (1, 2, 4, 4), strict=True))


def test_a_refused_connection_is_told_from_a_lost_answer():
    with socket.socket() as server, httpx.Client(trust_env=False, timeout=0.05) as client:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(httpx.ConnectError) as refused:
            client.post(url)
        server.listen()
        with pytest.raises(httpx.ReadTimeout) as silent:
            client.post(url)
    assert (is_lost(refused.value), is_transient(refused.value), is_lost(silent.value)) == (False, True, True)
    refused.value.__cause__ = silent.value  # a fallback was refused after the first try had timed out
    assert is_lost(refused.value)
