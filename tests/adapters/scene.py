"""The tools and the script that every framework is given. `python -m tests.adapters.scene` plays scenes from stdin."""

import asyncio
import contextlib
import functools
import importlib
import json
import os
import sqlite3
import sys
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

import callgate
from callgate.client.state_directory import DATABASE

SECRET = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance]}
tools:
  refund: {effect: write, args: {order: string, amount: integer, currency: string, "note?": string}}
  charge: {effect: write, args: {cents: integer}}
  meet: {effect: read, args: {who: string}}
  lookup: {effect: read, args: {what: string}, bounds: {size: 1KiB}}
rules:
  - allow: [charge, meet, lookup]
  - allow: [refund]
    when: args.amount <= 1000
  - approve: [refund]
    when: args.amount > 200
    by: finance
"""


@dataclass
class Scene:
    """`turns` holds the model's replies, each a list of [id, tool, arguments]. After them it says "done"."""

    folder: str
    turns: list = field(default_factory=list)
    asynchronous: bool = False
    run: str | None = None
    resume: bool = False
    rewrite: dict = field(default_factory=dict)  # what other middleware puts in the arguments
    decorated: bool = False  # the tools are @gate.tool already
    gate_down: bool = False
    elsewhere: bool = False  # the agent is given the run, and works in a thread that is not inside it
    variant: str = ""
    model: dict | None = None  # the settings of a real model client, in place of `turns`
    unsafe_allow: list = field(default_factory=list)

    def __post_init__(self):
        self.saved = Path(self.folder, "saved")
        self.gate = self.source = callgate.connect(directory=Path(self.folder, "state"))

    def did(self, tool, **args):
        with Path(self.folder, "effects.jsonl").open("a") as file:
            file.write(json.dumps([tool, args]) + "\n")

    def tools(self):
        both = threading.Barrier(2, timeout=10)

        def refund(order: str, amount: int, currency: str = "EUR", note: str | None = None) -> str:
            """Refund an order."""
            self.did("refund", order=order, amount=amount, currency=currency)
            return f"refunded {amount}"

        def charge(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> str:
            """Charge an amount, which the model gives in euros."""
            self.did("charge", cents=cents)
            return "charged"

        def meet(who: str) -> str:
            """Wait for a second call."""
            both.wait()
            return f"met {who}"

        def lookup(what: str) -> str:
            """Look something up."""
            self.did("lookup", what=what)
            if what.endswith("fault"):
                raise ValueError(f"bad token {SECRET}" if what == "secret fault" else "the shop is closed")
            if what.startswith("cut"):
                return "cut \ud83d"
            return {"secret": f"the token is {SECRET}", "long": "word " * 1000}.get(what, "found")

        tools = [refund, charge, meet, lookup]
        tools = [_awaitable(tool) for tool in tools] if self.asynchronous else tools
        return [self.gate.tool(tool) for tool in tools] if self.decorated else tools

    def play(self, driver):
        with self.gate, self.gate.run("bot", id=self.run, keep_open=True) as run:
            if self.gate_down:
                self._stop_the_log()
            if not self.elsewhere:
                return driver.play(self) | {"run": run.id}
            self.source, outcome = run, {"run": run.id}
            thread = threading.Thread(target=lambda: outcome.update(driver.play(self)))
            thread.start()
            thread.join()
            return outcome

    def _stop_the_log(self):
        with contextlib.closing(sqlite3.connect(Path(self.folder, "state", DATABASE))) as other:
            tables = other.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            for (name,) in tables:
                other.execute(
                    f"CREATE TRIGGER 'no {name}' BEFORE INSERT ON '{name}' BEGIN SELECT RAISE(ABORT, ''); END"
                )


def _awaitable(tool):
    @functools.wraps(tool)
    async def awaitable(*args, **kwargs):
        return await asyncio.to_thread(tool, *args, **kwargs)

    return awaitable


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    requests, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115
    for line in requests:
        name, options = json.loads(line)
        try:
            outcome = Scene(**options).play(importlib.import_module(f"tests.adapters.drivers.{name}"))
        except callgate.UsageError as error:
            outcome = {"refused": str(error)}
        except Exception:
            outcome = {"crash": traceback.format_exc()}
        print(json.dumps(outcome), file=answers)


if __name__ == "__main__":
    main()
