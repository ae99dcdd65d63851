"""A grant cannot be built, copied, pickled, moved to another tool or used twice."""

import copy
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from callgate import Grant, NotPermitted

POLICY = """
version: 1
name: grants
principals: {bot: [agent]}
tools:
  refund: {effect: write, args: {amount: integer}}
  delete: {effect: write, args: {amount: integer}}
rules:
  - allow: [refund, delete]
"""


@pytest.fixture
def tools(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool
    def refund(amount: int):
        return embedded.did("refund", amount)

    @gate.tool
    def delete(amount: int):
        return embedded.did("delete", amount)

    with gate.run("bot"):
        yield refund, delete


def test_a_forged_grant_fails_at_run_time(embedded, tools):
    refund, delete = tools
    real = refund.request(5)
    for forge in (Grant, lambda: Grant(None), lambda: type("Mine", (Grant,), {})):
        with pytest.raises(TypeError):
            forge()
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError):
            duplicate(real)
    for tool, grant in [(refund, object.__new__(Grant)), (refund, None), (refund, "ALLOW"), (delete, real)]:
        with pytest.raises(NotPermitted):
            tool.execute(grant)
    assert embedded.effects() == []
    assert refund.execute(real) == "done"
    with pytest.raises(NotPermitted):
        refund.execute(real)
    assert embedded.effects() == [5]


def test_a_grant_that_was_kept_too_long_runs_nothing(embedded, tools, monkeypatch):
    grant, time_ns = tools[0].request(5), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 61 * 10**9)
    with pytest.raises(NotPermitted):
        tools[0].execute(grant)
    assert embedded.effects() == []


def test_a_freeze_stops_a_grant_that_was_given_before_it(embedded, tools):
    grant = tools[0].request(5)
    embedded.connect().admin.freeze()
    with pytest.raises(NotPermitted):
        tools[0].execute(grant)
    assert embedded.effects() == []


def test_a_grant_that_was_never_spent_does_not_hold_up_the_artifact(embedded, tools):
    gate = embedded.connect()

    @gate.tool
    def refund(amount: int):
        return embedded.did("refund", amount)

    with gate.run("bot") as run:
        refund.request(5)
    assert [action.state for action in run.artifact(timeout=2).actions] == ["cancelled"]


def test_a_forged_grant_fails_the_type_checker(tmp_path):
    program = """
import callgate
gate = callgate.connect()

@gate.tool
def refund(amount: int) -> str: return ""

@gate.tool(name="remove")
async def delete(path: str) -> str: return ""

async def main() -> None:
    text: str = refund.execute(refund.request(5))
    text = await delete.execute(await delete.request("a"))
    refund.execute(callgate.Grant())  # wrong
    refund.execute(callgate.Grant(None))  # wrong
    refund.execute("ALLOW")  # wrong
    refund.execute(await delete.request("a"))  # wrong
    refund("5")  # wrong

class Mine(callgate.Grant[[int], str]): ...  # wrong
"""
    (tmp_path / "agent.py").write_text(program)
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "agent.py")]
    output = subprocess.run(command, cwd=root, env=os.environ, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(program.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"agent.py:(\d+): error", output)} == wrong, output
