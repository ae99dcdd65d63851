"""A process that alone holds the tools' credentials, and runs the calls that agents have submitted."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from callgate.client.durations import Duration, microseconds
from callgate.client.feeds import OutputFeed
from callgate.client.gate import Gate
from callgate.client.guard import Guard
from callgate.client.modes import AWAITING
from callgate.client.poller import Poller
from callgate.client.run import Run
from callgate.errors import CallError, MayHaveRun, NotPermitted, Unavailable, UsageError
from callgate.ledger.publisher import unseal
from callgate.log.protocol import Record
from callgate.log.search import newest
from callgate.proof.outputs import VERDICTS
from callgate.records.calls import Call
from callgate.records.events import Execution
from callgate.records.ledger import CallState
from callgate.records.lifecycle import WAITING
from callgate.records.routing import key_of_run
from callgate.records.times import SECOND
from callgate.records.verdicts import Answer, Grant, Verdict

_POLL = 0.05

logger = logging.getLogger("callgate")


class Executor(Poller):
    """Claims, runs and reports the granted and approved calls of the gate's `@gate.tool` functions.

    `tools` picks some of them. `context` gives values to their `context=` parameters.
    """

    def __init__(
        self,
        gate: Gate,
        name: str | None = None,
        *,
        tools: Collection[str] | None = None,
        concurrency: int = 8,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        names = list(gate.tools) if tools is None else [tools] if isinstance(tools, str) else tools
        if missing := [each for each in names if each not in gate.tools]:
            raise UsageError(f"no function is named {', '.join(missing)}: define it with @gate.tool")
        if not names:
            raise UsageError("an executor needs a tool: define one with @gate.tool first")
        super().__init__(gate.connection, gate.scope, concurrency)
        self.name, self.tools = gate.principal(name), {each: gate.tools[each] for each in names}
        self._check_policy()
        self._signer, self._context = gate.signer(name), context or {}

    def _check_policy(self) -> None:
        if policy := self._policy():
            for name, tool in self.tools.items():
                declared = policy.tools.get(name)
                if not declared or not declared.executor:
                    raise UsageError(f"the policy gives {name} no executor: add `executor: ROLE` to the tool")
                if declared.executor not in policy.principals.get(self.name, ()):
                    raise UsageError(f"{name} is run by the role {declared.executor}, which {self.name} does not have")
                tool.signature.check_against(declared.schema)

    def _wants(self, call: Call) -> bool:
        return call.tool in self.tools and call.state in ("granted", "approved")

    async def _handle(self, call: Call) -> None:
        if call.masked or not call.args:
            logger.warning("%s %s is left to expire: its arguments were masked or erased", call.tool, call.id)
            return
        guard, tool = Guard(self._connection, self._signer, call.scope, call.run), self.tools[call.tool]
        try:
            claim = await guard.admit(AWAITING, call.tool, call.args, call.id, kind=Execution)
        except Unavailable:
            raise
        except MayHaveRun:  # another executor was first
            return
        except CallError:
            logger.warning("the claim on %s was not granted; see why with: callgate explain %s", call.tool, call.id)
            return
        injected = {key: value for key, value in self._context.items() if key in tool.signature.context}
        try:
            await guard.perform(AWAITING, claim, partial(tool.prepare, AWAITING, injected))
        except (NotPermitted, Unavailable):
            logger.warning("%s %s did not start: its arguments do not fit, or its time ran out", call.tool, call.id)
        except Exception as error:  # its text is in the ledger, where credentials are masked and runs can be erased
            logger.warning("%s %s ended with %s", call.tool, call.id, type(error).__name__)
        else:
            logger.info("%s %s succeeded", call.tool, call.id)


def outcome(run: Run, call: str, timeout: Duration = 60) -> CallState:
    """Wait for a submitted call to end, and give its state; after `timeout`, the state that it is still in.

    It reads only `verdicts`, so an agent's key is enough. Nothing but "succeeded" means success.
    """
    deadline = time.monotonic() + microseconds(timeout) / SECOND
    known = _recent_verdict(run, call)
    # What was found may be a late repeat of an older verdict, so everything after its number is read.
    feed = OutputFeed[Answer](run.gate.connection, VERDICTS, known.partition, run.gate.scope, known.sequence)
    state = known.state
    while True:
        is_open = state in WAITING or state == "running"
        wait = min(max(deadline - time.monotonic(), 0), _POLL) if is_open else 0
        if (page := feed.page(wait)) is None and not wait:
            return state
        for answer in page or ():
            if _is_about(answer, run, call):
                state = answer.state
                if state not in WAITING and state not in ("running", "unknown", "not_started"):
                    return state


async def aoutcome(run: Run, call: str, timeout: Duration = 60) -> CallState:
    """Await `outcome`. It waits in short stretches, so that cancelling it leaves no thread waiting."""
    deadline = time.monotonic() + microseconds(timeout) / SECOND
    while True:
        left = max(deadline - time.monotonic(), 0)
        state = await asyncio.to_thread(outcome, run, call, min(left, 1))
        if left <= 1 or (state not in WAITING and state != "running"):
            return state


def _is_about(answer: Answer, run: Run, call: str) -> bool:
    return (answer.run, answer.call) == (run.id, call) and answer.state != "none"


def _recent_verdict(run: Run, call: str) -> Answer:
    connection, key = run.gate.connection, key_of_run(run.gate.scope, run.id)
    partition_ref = connection.partition_ref(connection.partition(run.gate.scope))

    def pick(records: list[Record]) -> Answer | None:
        answers = (unseal(partition_ref, VERDICTS, record) for record in records if record.key == key)
        return next(
            (each for each in answers if isinstance(each, Verdict | Grant) and _is_about(each, run, call)), None
        )

    if found := connection.log.run(newest(connection.log, "verdicts", partition_ref.partition, pick)):
        return found
    raise UsageError(f"run {run.id} has no verdict on a call {call}: give the id that `submit` returned")
