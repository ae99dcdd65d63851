"""Sends a recorded run through a simulated gate, to see what a policy would have decided."""

from collections.abc import Collection
from hashlib import sha256

from msgspec import Struct

from callgate.authoring.simulation import Simulation
from callgate.errors import UsageError
from callgate.importers.model import RecordedCall, Recording, texts
from callgate.records.entries import DecodedEntry
from callgate.records.events import Approval, Cancel, Intent, Result, RunEnd, RunStart
from callgate.records.payload import MAX_PAYLOAD


class PlayedCall(Struct):
    call: RecordedCall
    asked: DecodedEntry  # the gate's first answer: ALLOW, APPROVAL_REQUIRED or BLOCK
    reported: DecodedEntry | None = None  # its answer to the result, if the call got that far


def play(
    recording: Recording, simulation: Simulation, principal: str, *, purpose: str = "", target: str = "",
    approve: bool = True,
) -> list[PlayedCall]:  # fmt: skip
    """One run of `principal`, in the recording's order and at its pace.

    A blocked call's result is never shown to the gate. A held call is approved, so that the run goes on as it was
    recorded, unless the recording rejects it or `approve` is false. Listing tools is no call, unless the policy has it.
    """
    run = f"{recording.id[:200]}@{simulation.state.size}"
    about = texts(request=recording.request, target=target)
    start = simulation.send(principal, RunStart(run=run, purpose=purpose), about)
    if start.entry.decision != "ALLOW":
        why = start.private.reasons[0].message if start.private else start.entry.code
        raise UsageError(f"{principal} cannot start a run under this policy: {why}")
    tools, clock = simulation.policy.tools, recording.started
    played: dict[int, PlayedCall] = {}
    running: dict[int, Intent] = {}
    for step, index in recording.steps:
        call = recording.calls[index]
        time = call.finished if step == "result" else call.requested
        simulation.advance(max(0, time - clock))
        clock = max(clock, time)
        if step == "request" and (call.tool in tools or not call.listing):
            nonce = sha256(f"{run}/{index}".encode()).digest()
            intent = Intent(run=run, call=call.id, tool=_known_as(call.tool, tools), nonce=nonce)
            intent.oversize = len(call.args) if len(call.args) > MAX_PAYLOAD else 0
            played[index] = PlayedCall(call, _ask(simulation, principal, intent, call))
            if _admit(simulation, principal, intent, played[index], approve):
                running[index] = intent
        elif step == "result" and index in running:
            intent = running.pop(index)
            result = Result(run=run, call=intent.call, nonce=intent.nonce, status="failed")
            result.status = "succeeded" if call.status == "succeeded" else "failed"
            result.elapsed = max(0, call.finished - call.requested)
            played[index].reported = simulation.send(principal, result, call.result)
    simulation.send(principal, RunEnd(run=run), texts(text=recording.text))
    return list(played.values())


def _known_as(tool: str, tools: Collection[str]) -> str:
    bare = tool.rpartition(":")[2]
    return bare if tool not in tools and tool.startswith("mcp:") and bare in tools else tool


def _ask(simulation: Simulation, principal: str, intent: Intent, call: RecordedCall) -> DecodedEntry:
    tool = simulation.policy.tools.get(intent.tool)
    nonce = b"" if tool and tool.executor else intent.nonce
    again = Intent(run=intent.run, call=intent.call, tool=intent.tool, nonce=nonce, oversize=intent.oversize)
    return simulation.send(principal, again, b"" if intent.oversize else call.args)


def _admit(simulation: Simulation, principal: str, intent: Intent, played: PlayedCall, approve: bool) -> bool:
    """Take the call through any approval, and return whether it is running. Otherwise nothing of it is left open."""
    entry, run = played.asked.entry, intent.run
    ran = played.call.status not in ("rejected", "held")
    if entry.state == "held" and approve and ran:
        hold, roles = entry.sequence, {change.name for change in entry.changes if change.op == "need"}
        for name, held in simulation.policy.principals.items():
            approval = Approval(run=run, call=intent.call, hold=hold, approve=True)
            if name != principal and held & roles and simulation.send(name, approval).entry.state == "approved":
                break
        entry = _ask(simulation, principal, intent, played.call).entry
    if entry.state in ("held", "granted"):
        simulation.send(principal, Cancel(run=run, call=entry.call))
    elif entry.state == "running" and not ran:
        simulation.send(principal, Result(run=run, call=entry.call, nonce=intent.nonce, status="not_started"))
    return entry.state == "running" and entry.decision == "ALLOW" and ran
