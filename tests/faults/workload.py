"""What the clients of a fault run do. Every effect, outcome and verdict goes to a journal outside callgate."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import callgate
from callgate.client.executor import Executor
from callgate.errors import CallError, LogUnavailable, Refused, UsageError

LIMIT = 6
TOOLS = ("note", "pay", "redeem", "wire", "ship")
POLICY = f"""
version: 1
name: faults
principals: {{bot: [agent], dana: [finance], depot: [shipper]}}
facts:
  tickets: {{from: [finance]}}
tools:
  note: {{effect: write, args: {{op: string}}, timeout: 20s}}
  pay: {{effect: write, args: {{op: string, account: string, amount: integer}}, timeout: 20s}}
  redeem: {{effect: write, args: {{op: string, ticket: string}}, spends: {{tickets: args.ticket}}, timeout: 20s}}
  wire: {{effect: write, args: {{op: string, wise: boolean}}, timeout: 20s}}
  ship: {{effect: write, args: {{op: string}}, executor: shipper, timeout: 20s}}
rules:
  - {{allow: [note, pay, wire, ship], roles: [agent]}}
  - {{allow: [redeem], roles: [agent], when: 'seen("tickets", args.ticket)'}}
  - {{approve: [wire], by: finance, within: 20s}}
limits:
  - {{name: per-account, tools: [pay], per: args.account, sum: args.amount, max: {LIMIT}, window: 30d}}
"""
TIMEOUT = 2.5  # shorter than most faults, so that many claims land after their guard gave up
_PACE = 0.1
_TRIES = 4


class Journal:
    """A pipe that all processes share. A short write to it is atomic, and outlives its writer."""

    def __init__(self, descriptor, process):
        self._descriptor, self._process = descriptor, process

    def __call__(self, kind, **fields):
        line = json.dumps({"kind": kind, "process": self._process, "at": time.monotonic(), **fields})
        os.write(self._descriptor, line.encode() + b"\n")


def slot():
    """The same in every process, so that they compete for one account, one ticket and one call id."""
    return int(time.monotonic() * 2)


def _effect(journal, scope, tool, attempt, args):
    call = callgate.current_call()
    journal("effect", scope=scope, run=call.run, call=call.id, tool=tool, args=args, attempt=attempt)
    return "done"


def _requests(gate, journal, rng):
    """Yields what to do next, and is sent each attempt's outcome. The sync and the async agent share it."""
    while True:
        own = gate.run("bot", wait=1)
        for tool in rng.sample(TOOLS, len(TOOLS)):
            run, now = own, slot()
            args = {"op": os.urandom(8).hex()}
            if tool == "note":
                run, args = gate.run("bot", id=f"shared-{now // 20}"), {"op": f"{gate.scope}-{now}"}
            elif tool == "pay":
                args |= {"account": f"account-{now // 4}", "amount": rng.randint(1, 4)}
            elif tool == "redeem":
                args["ticket"] = f"ticket-{now}"
            elif tool == "wire":
                args["wise"] = rng.random() < 0.7
            for _ in range(_TRIES):
                attempt = os.urandom(8).hex()
                body = partial(_effect, journal, gate.scope, tool, attempt)
                journal("attempt", op=args["op"], attempt=attempt)
                outcome = yield (run, "submit", (tool, args)) if tool == "ship" else (run, "guard", (tool, args, body))
                journal("outcome", op=args["op"], tool=tool, attempt=attempt, outcome=outcome)
                # Repeating an id is safe whatever came of it. Giving up after Unavailable must be safe too.
                if rng.random() > (0.7 if outcome in ("Unavailable", "ApprovalPending", "OutcomeUnknown") else 0.1):
                    break
        yield own, "end", ()


def _options(arguments):
    return {"id": arguments[1]["op"]} if arguments else {}


def agent(gate, journal, rng):
    requests, outcome = _requests(gate, journal, rng), None
    while True:
        run, method, arguments = requests.send(outcome)
        try:
            getattr(run, method)(*arguments, **_options(arguments))
            outcome = "returned"
        except CallError as error:
            outcome = type(error).__name__
        except LogUnavailable:
            if method != "end":
                raise
        time.sleep(rng.uniform(0, _PACE))


def async_agent(gate, journal, rng):
    async def task():
        requests, outcome = _requests(gate, journal, rng), None
        while True:
            run, method, arguments = requests.send(outcome)
            try:
                await getattr(run, f"a{method}")(*arguments, **_options(arguments))
                outcome = "returned"
            except CallError as error:
                outcome = type(error).__name__
            except LogUnavailable:
                if method != "end":
                    raise
            await asyncio.sleep(rng.uniform(0, 2 * _PACE))

    async def both():
        await asyncio.gather(task(), task())

    asyncio.run(both())


def call_and_fork(gate, journal):
    """Four processes execute one grant."""

    @gate.tool
    def note(op: str) -> str:
        return _effect(journal, gate.scope, "note", op, {"op": op})

    with gate.run("bot"):
        grant, children = note.request(os.urandom(8).hex()), []
        journal("fork")
        for _ in range(3):
            if not (child := os.fork()):
                signal.alarm(10)  # it may have been forked while another thread held a lock
                try:
                    note.execute(grant)
                finally:
                    os._exit(0)
            children.append(child)
        with contextlib.suppress(CallError):
            note.execute(grant)
        for child in children:
            os.waitpid(child, 0)


def call_behind_a_full_pool(gate, journal):
    """The run is revoked while its claimed call waits for a thread."""
    op, pool, run = os.urandom(8).hex(), ThreadPoolExecutor(1), gate.run("bot")
    submit = pool.submit

    def revoke():
        run.revoke()
        journal("revoked", op=op)

    def submit_late(*job):
        submit(revoke)
        submit(time.sleep, 0.2)
        return submit(*job)

    async def call():
        asyncio.get_running_loop().set_default_executor(pool)
        await run.aguard("note", {"op": op}, partial(_effect, journal, gate.scope, "note", op))

    with run:
        pool.submit = submit_late
        asyncio.run(call())


def approver(gate, journal, rng):
    desk = gate.approver()
    while True:
        with contextlib.suppress(LogUnavailable):
            for call in desk.pending(wait=1):
                args = json.loads(call.args)
                journal("vote", op=args["op"], approve=args["wise"])
                with contextlib.suppress(Refused):
                    (desk.approve if args["wise"] else desk.reject)(call)
        time.sleep(_PACE / 2)


def source(gate, journal, rng):
    """Each ticket is offered once, and never again by the process that follows a killed one."""
    offered = slot() + 1
    while True:
        if offered <= slot():
            offered = slot() + 1
            journal("offer", scope=gate.scope, ticket=f"ticket-{offered}")
            with contextlib.suppress(LogUnavailable, Refused):
                gate.source().give("tickets", f"ticket-{offered}")
        time.sleep(_PACE)


def executor(gate, journal, rng):
    @gate.tool
    def ship(op: str) -> str:
        return _effect(journal, gate.scope, "ship", "", {"op": op})

    while True:
        try:
            serving = Executor(gate).start()
        except LogUnavailable:
            time.sleep(_PACE)
        else:
            serving.wait()
            raise UsageError("the executor stopped by itself")


# Each role's principal, the kinds of its key, and its loops.
ROLES = {
    "agent": ("bot", ["agent"], [agent]),
    "async-agent": ("bot", ["agent"], [async_agent]),
    "office": ("dana", ["approver", "source"], [approver, source]),
    "executor": ("depot", ["executor"], [executor]),
}


def play(role, credentials, journal, seed):
    """Run the role's loops for each scope's credentials, until the process is killed."""
    gates = [callgate.connect(credentials=file, timeout=TIMEOUT) for file in credentials]
    for number, (gate, loop) in enumerate(itertools.product(gates, ROLES[role][2])):
        threading.Thread(target=loop, args=(gate, journal, random.Random(f"{seed}/{number}"))).start()
    threading.Event().wait()
