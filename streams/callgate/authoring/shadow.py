"""Runs a second gate in memory on the ledger's own signed events, under a candidate policy.

Nobody can answer that gate, so where it departs from history it assumes as little as it can. A call that it newly holds
is approved if it really ran, and one that it newly allows succeeds with no result.
"""

from msgspec import Struct
from msgspec.structs import replace

from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource, ValueErased
from callgate.processors.correlator import RunKey
from callgate.processors.gate.decide import Again
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.replay import decide_again, reopen
from callgate.processors.gate.seen import event_id_hash
from callgate.processors.gate.state import GateState, TrackedCall, TrackedRun
from callgate.proof.seals import key_of
from callgate.proof.trust import PartitionRef
from callgate.records import events
from callgate.records.entries import DecodedEntry, decoded_entry
from callgate.records.events import Approval, Event, Execution, Intent, Result
from callgate.records.reasons import UNCOUNTED
from callgate.records.times import SECOND


class ShadowResult(Struct):
    """How the candidate policy treated one recorded entry."""

    is_new: bool = False  # the entry is the first of its call
    tool: str = ""
    after: DecodedEntry | None = None  # the candidate's answer, where it can be compared with the real one
    cause: DecodedEntry | None = None  # its refusal of the run's start, from which that answer follows


class Shadow:
    def __init__(self, partition_ref: PartitionRef, source: PolicySource) -> None:
        self._partition_ref, self._real, self._simulation = partition_ref, GateState(), Simulation(source, 0)
        self._state = self._simulation.state
        self._unstarted: dict[RunKey, DecodedEntry] = {}
        self._held_as_recorded: set[tuple[str, str, str]] = set()  # calls that the candidate would not hold

    def take(self, before: DecodedEntry, chosen: bool) -> ShadowResult:
        """Follow the next recorded entry. It is decided again only if it is `chosen`, as one that the candidate
        governs.
        """
        entry, event, shadowed = before.entry, before.event, ShadowResult()
        if chosen and isinstance(event, Event) and entry.principal and entry.code not in UNCOUNTED:
            # The digests in recorded entries must mean the same here.
            self._state.secret = self._real.secret or self._state.secret
            self._simulation.advance(entry.time - self._simulation.now)
            if not isinstance(event, events.PolicyChange):
                shadowed = self._shadow(before)
            self._simulation.decoded_entries.clear()
        evolve(self._real, before)
        if entry.changes and entry.change("forget"):
            self._unstarted.pop((before.scope, before.run), None)
        return shadowed

    def _shadow(self, before: DecodedEntry) -> ShadowResult:
        entry, event = before.entry, before.event
        real, ours = _call(self._real, before), _call(self._state, before)
        asks, key = isinstance(event, Intent | Execution), (before.scope, before.run, entry.call)
        shadowed = ShadowResult(asks and real is None and entry.state != "none", real.tool if real else "")
        in_step = (real and real.state) == (ours and ours.state)
        followed = key in self._held_as_recorded and isinstance(event, Approval)
        after = None if followed else self._decide(before, real, ours)
        if after is None:
            if in_step:
                self._apply_recorded(before)
            return shadowed
        if (in_step or asks) and not isinstance(event, events.RunEnd):
            shadowed.after, shadowed.cause = after, self._unstarted.get(key[:2])
        was, now = entry.decision, after.entry.decision
        if asks and in_step and (was, now) in (("APPROVAL_REQUIRED", "ALLOW"), ("BLOCK", "APPROVAL_REQUIRED")):
            # It is decided again if it was really approved and resumed.
            if was != "BLOCK":
                self._held_as_recorded.add(key)
            self._apply_recorded(before)
            return shadowed
        evolve(self._state, after)
        if isinstance(event, events.RunStart) and (was, now) == ("ALLOW", "BLOCK"):
            self._unstarted[key[:2]] = self._unstarted.get((event.scope, event.parent), after)
        elif asks and was == "ALLOW" and after.entry.state == "held":
            self._approve(before, after)
        elif asks and entry.state != "running" and (now, after.entry.state) == ("ALLOW", "running"):
            done = replace(
                after.entry, sequence=self._state.size, state="succeeded", deadline=0, changes=[], private=b""
            )
            result = Result(scope=before.scope, run=before.run, call=done.call, nonce=b"", status="succeeded")
            evolve(self._state, decoded_entry(done, result))
        return shadowed

    def _decide(self, before: DecodedEntry, real: TrackedCall | None, ours: TrackedCall | None) -> DecodedEntry | None:
        """Decide the event under the candidate, or return None if its values, or those that it depends on, are gone."""
        entry, run = before.entry, _run(self._state, before)
        blind = run and self._state.scopes[before.scope].chain(run)[-1].values_lost
        if before.erased or entry.change("masked") or blind:
            return None
        event = before.event
        assert isinstance(event, Event)
        # Entries have other numbers here, and an approval names its hold by number.
        hold = ours.hold if ours else -1
        if real and ours and isinstance(event, Approval):
            ours.hold = real.hold
        try:
            return decide_again(self._partition_ref, self._state, before, reopen(before, event), Again())
        except ValueErased:
            return None
        finally:
            if ours:
                ours.hold = hold

    def _apply_recorded(self, before: DecodedEntry) -> None:
        event, run = before.event, _run(self._state, before)
        if isinstance(event, events.RunStart):
            scope = self._state.scopes.get(event.scope)
            possible = not event.parent or (scope is not None and event.parent in scope.runs)
        else:
            possible = not before.run or (run is not None and not (run.children and before.entry.change("forget")))
        if possible:
            contracts = len(self._simulation.policy.contracts)
            changes = [each for each in before.entry.changes if each.op != "contract" or int(each.value) < contracts]
            entry = replace(before.entry, sequence=self._state.size, changes=changes)
            evolve(self._state, replace(before, entry=entry))

    def _approve(self, before: DecodedEntry, held: DecodedEntry) -> None:
        entry, event = held.entry, before.event
        assert isinstance(event, Event)
        roles = {change.name for change in entry.changes if change.op == "need"}
        for name, has in self._simulation.policy.principals.items():
            if has & roles:
                yes = Approval(scope=held.scope, run=held.run, call=entry.call, hold=entry.sequence, approve=True)
                if self._simulation.send(name, yes).entry.state == "approved":
                    break
        self._state.seen[event.time // SECOND].discard(event_id_hash(key_of(entry.seal), event.id))
        if resumed := self._decide(before, None, None):
            evolve(self._state, resumed)


def _run(state: GateState, decoded: DecodedEntry) -> TrackedRun | None:
    scope = state.scopes.get(decoded.scope)
    return scope.runs.get(decoded.run) if scope else None


def _call(state: GateState, decoded: DecodedEntry) -> TrackedCall | None:
    run, call = _run(state, decoded), decoded.entry.call or getattr(decoded.event, "call", "")
    return run.calls.get(run.aliases.get(call, call)) if run else None
