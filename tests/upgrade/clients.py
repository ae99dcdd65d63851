"""The programs that keep a deployment busy. They run under every version, so they use only the documented API.

    python clients.py agent NAME SCOPE...
    python clients.py desk SCOPE...

Both work in the current folder, where files tell them how far the upgrade is. Any error ends the process.
"""

import json
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import callgate
from callgate.client.executor import Executor, outcome

PATIENCE = 60
PAUSE = 0.5  # between rounds, so that the load leaves a small machine room to start workers


def note(file, *row):
    with open(file, "a") as lines:
        lines.write(json.dumps(row) + "\n")


def call(run, scope, tool, key, id=None, **args):
    """A tool's body notes its effect, and the caller then notes that it was told of it."""
    run.guard(tool, {"key": key, **args}, lambda _: note("effects", scope, tool, key), id=id)
    note("told", scope, tool, key)


def agent(name, *scopes):
    with ExitStack() as stack:
        gates, lasting = {}, {}
        for scope in scopes:
            gates[scope] = stack.enter_context(callgate.connect(credentials="bot.json", scope=scope, timeout=PATIENCE))
            run = lasting[scope] = stack.enter_context(gates[scope].run(id=name))
            call(run, scope, "find", name)
            with suppress(callgate.ApprovalPending):
                call(run, scope, "refund", name, id="held")
        for number in count():
            is_last = Path("finish").exists()
            for scope in scopes:
                work(gates[scope], lasting[scope], scope, f"{name}-{number}")
            note("rounds", name)
            if is_last:
                break
            time.sleep(PAUSE)
        for scope in scopes:
            with gates[scope].run(id=name, wait=PATIENCE) as rejoined:
                call(rejoined, scope, "refund", name, id="held")


def work(gate, lasting, scope, key):
    call(lasting, scope, "pay", key, amount=1)
    with gate.run(wait=PATIENCE) as run:
        call(run, scope, "enter", key)
        call(run, scope, "sign", key)
        with suppress(callgate.NotPermitted):
            call(run, scope, "prize", key)
        state = outcome(run, run.submit("ship", {"scope": scope, "key": key}), timeout=PATIENCE)
        assert state == "succeeded", state
        note("told", scope, "ship", key)


def ship(scope: str, key: str) -> None:
    note("effects", scope, "ship", key)


def desk(*scopes):
    """A source of facts, an executor, and an approver who leaves refunds until the upgrade is over."""
    with ExitStack() as stack:
        approvers, answered = [], set()
        for scope in scopes:
            gate = stack.enter_context(callgate.connect(credentials="desk.json", scope=scope, timeout=PATIENCE))
            gate.source().give("tickets", "t-1")
            gate.tool(ship)
            stack.enter_context(Executor(gate, "desk"))
            approvers.append(gate.approver())
        note("rounds", "desk")
        while not Path("close").exists():
            for approver in approvers:
                for held in approver.pending():
                    key = held.scope, held.run, held.id
                    if key not in answered and (held.tool != "refund" or Path("upgraded").exists()):
                        approver.approve(held)
                        answered.add(key)
            time.sleep(0.1)


if __name__ == "__main__":
    {"agent": agent, "desk": desk}[sys.argv[1]](*sys.argv[2:])
