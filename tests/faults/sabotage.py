"""Safeguards that a child process takes out of its own copy of callgate, to show that the checker notices."""

from msgspec.structs import replace

from callgate.client import guard
from callgate.client.guard import GrantedClaim, Guard
from callgate.client.started_call import StartedCall
from callgate.errors import NotPermitted, Unavailable
from callgate.ledger.writer import GateWriter
from callgate.processors.gate import approvals, calls, rights
from callgate.processors.gate.context import Refusal
from callgate.records.events import Intent
from callgate.records.lifecycle import MOVES


def block_check():
    """A writer believes that its block counts, wherever it landed."""

    async def trusting(*_):
        pass

    _patch(GateWriter, "_check_first", trusting)


def first_claim():
    """A call that has been claimed can be claimed again. The decision and the table of moves each forbid it."""
    MOVES["succeeded"] = {"running": "claim"}
    find = calls._find_call

    def forgetful(*arguments):
        name, call = find(*arguments)
        return name, replace(call, state="not_started") if call and call.state in ("running", "succeeded") else call

    _patch(calls, "_find_call", forgetful)


def reservations():
    """Limits are not charged, and facts are not spent."""
    _patch(calls, "_reserve", lambda *_: [])


def holds():
    """No call waits for its approvers."""
    _patch(approvals, "unmet", lambda *_: [])


def refusals():
    """The guard runs a tool that the gate refused."""
    admit = Guard.admit

    async def heedless(self, mode, tool, args, call, *rest, **options):
        try:
            return await admit(self, mode, tool, args, call, *rest, **options)
        except NotPermitted:
            claim = self._unspent[call.encode()] = GrantedClaim(call, call.encode(), Intent, tool, args, float("inf"))
            return claim

    _patch(Guard, "admit", heedless)


def honesty():
    """The guard says that a tool did not run, after it has."""
    report = StartedCall.report

    async def lying(self, *arguments):
        await report(self, *arguments)
        raise Unavailable("", self.id)

    _patch(StartedCall, "report", lying)


def second_decision():
    """A tool that waited for a thread starts on its old grant."""
    _patch(guard, "_LONGEST_QUEUE", float("inf"))


def service():
    """The gate refuses every call, which is perfectly safe."""

    def frozen(*_):
        raise Refusal("frozen", "everything is")

    _patch(rights, "require_unfrozen", frozen)


def _patch(owner, name, replacement):
    getattr(owner, name)  # a safeguard that was renamed must not be left in unnoticed
    setattr(owner, name, replacement)


SAFEGUARDS = {
    take_out.__name__.replace("_", "-"): take_out
    for take_out in (block_check, first_claim, reservations, holds, refusals, honesty, second_decision, service)
}
