"""Deciding a partition's entries again. `replay` feeds this from a log, and `verify` from an export."""

from collections.abc import Callable

from msgspec import Struct

from callgate.errors import LedgerDamaged
from callgate.policy.rulings import ValueErased
from callgate.processors.correlator import RunKey
from callgate.processors.gate import admission, clock
from callgate.processors.gate.context import Refusal
from callgate.processors.gate.decide import decide_again, decide_own
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import GateState
from callgate.processors.processor import Processor, S
from callgate.proof import seals
from callgate.proof.outputs import Output
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.events import (
    ClockStep,
    Deadline,
    Event,
    Gap,
    Opening,
    PolicyChange,
    Unusable,
)
from callgate.records.ledger import SEMANTICS, Entry

WHY_NOT = {
    "masked": "only a masked copy of the payload was kept",
    "erased": "they need values that were erased",
    "withheld": "they need values or entries that the export leaves out",
    "unusable": "the record was unsigned, forged, unreadable, not whole or named with a credential, and was not kept",
    "opening-balance": "a new limit's history is worked out apart from the gate's rules",
    "clock-step": "the gate's clock was set back, or forward again, which only the gate can vouch for",
    "other-semantics": "another version's rules decided them",
    "gate-fault": "the gate refused them because of a fault of its own",
}
_LISTED = 100

Progress = Callable[[int], None]  # told how much more is done


class Difference(LedgerDamaged):
    """What is on record is not what follows from the events."""


class Incomplete(LedgerDamaged):
    """Something that must be on record is not."""


class Skipped(Struct):
    count: int = 0
    first: list[str] = []  # as partition:entry


class DecisionCounts(Struct):
    decided: int = 0
    skipped: dict[str, Skipped] = {}

    def skip(self, why: str, partition: int, sequence: int) -> None:
        skipped = self.skipped.get(why) or self.skipped.setdefault(why, Skipped())
        skipped.count += 1
        if skipped.count <= _LISTED:
            skipped.first.append(f"{partition}:{sequence}")


def differing(found: Struct, expected: Struct) -> str:
    """The first field in which two records differ. Only short public ones are quoted."""
    if type(found) is not type(expected):
        return f"it is a {type(found).__name__}, but should be a {type(expected).__name__}"
    names = [name for name in found.__struct_fields__ if getattr(found, name) != getattr(expected, name)]
    if not names:
        return "it is encoded differently"
    was, due = getattr(found, names[0]), getattr(expected, names[0])
    quotable = isinstance(was, str | int) and names[0] != "resource"
    return f"its {names[0]} is {was!r}, but should be {due!r}" if quotable else f"its field {names[0]} differs"


class Rederiver:
    """State always follows the recorded entry, so one that cannot be decided again does not spoil the rest."""

    def __init__(self, partition_ref: PartitionRef, tally: DecisionCounts) -> None:
        self.partition_ref, self.tally, self.state = partition_ref, tally, GateState()
        self.next_offset = 0
        self.hidden = 0
        # Why what is made of the last entry's run may differ from the record without any fault. Mostly empty.
        self.doubt = ""
        self._doubts: dict[RunKey, str] = {}  # by root run
        self._owed: dict[RunKey, str] = {}
        self._lacking = ""  # why values were last absent
        self._resync = self._unopened = self._foreign = False

    def hide(self) -> None:
        """Pass over an entry that an export gives only by its hash."""
        self.state.size += 1
        self.hidden += 1
        self._resync = True
        self._unopened |= not all(self.state.scopes[""].limits.values())

    def take(self, decoded: DecodedEntry, semantics: int, absent: str = "erased") -> str:
        """Returns why it was not decided again, or nothing if it was. `absent` says why values are not there."""
        entry, state = decoded.entry, self.state
        root = self._root(decoded) if self._doubts or decoded.erased else None
        self.doubt = self._doubts.get(root, "") if root else ""
        if decoded.erased:
            self.doubt = self._lacking = absent
            if absent == "erased":
                self.owe((decoded.scope, decoded.run), f"the values of entry {entry.sequence} are gone")
        if semantics != SEMANTICS:
            self.doubt, self._foreign = "other-semantics", True
        try:
            self._account(decoded)
            why = "other-semantics" if semantics != SEMANTICS else self._judge(decoded)
            evolve(state, decoded)
        except (Difference, Incomplete):
            raise
        except Exception as fault:  # a gate's key can seal any entry, however senseless
            if not self._foreign:
                raise Difference(f"{self._name(decoded)} cannot follow the entries before it") from fault
            why, state.size = "other-semantics", entry.sequence + 1
        if root and entry.change("forget") and root[1] == decoded.run:
            self._doubts.pop(root, None)
        elif self.doubt and (root := root or self._root(decoded)):
            self._doubts[root] = self.doubt
        if self._owed:
            self.note_erasure(decoded)
        if why:
            self.tally.skip(why, self.partition_ref.partition, entry.sequence)
        else:
            self.tally.decided += 1
        return why

    def processor(self, processor: Processor[S], state: S, decoded: DecodedEntry) -> Output | None:
        """What another processor makes of the last entry."""
        try:
            return processor.step(self.partition_ref, state, decoded)
        except Exception as fault:
            if self._foreign:
                return None
            raise Difference(f"{self._name(decoded)} is one that the {processor.name} cannot follow") from fault

    def owe(self, run: RunKey, what: str) -> None:
        """Only the run's erasure, later in the ledger, excuses this."""
        self._owed.setdefault(run, what)

    def note_erasure(self, decoded: DecodedEntry) -> None:
        if decoded.is_erasure:
            self._owed.pop((decoded.scope, decoded.run), None)

    def finish(self) -> None:
        for what in self._owed.values():
            raise Incomplete(f"partition {self.partition_ref.partition}: {what}, and no erasure is on record")

    def excuse(self, decoded: DecodedEntry) -> str:
        """Why the last entry, or what is made of it, may differ from the record without any fault."""
        state, entry = self.state, decoded.entry
        governing = state.governing_of(decoded.scope)
        if self.doubt or (governing.policies and not governing.policy):
            return self.doubt or self._lacking
        if entry.code == "internal-error":
            return "gate-fault"
        if self._lacking and entry.code in ("over-budget", "values-lost"):
            return self._lacking
        # These are all the ways in which one scope's entries bear on another's.
        shared = isinstance(decoded.event, PolicyChange) or entry.code in ("over-budget", "repeat")
        limited = self._unopened and (entry.code.startswith("limit-") or not all(governing.limits.values()))
        return "withheld" if self.hidden and (shared or limited) else ""

    def _account(self, decoded: DecodedEntry) -> None:
        entry, event = decoded.entry, decoded.event
        if isinstance(event, Deadline | Opening | ClockStep):
            return
        if entry.offset != self.next_offset and not (self._resync and entry.offset > self.next_offset):
            raise Incomplete(
                f"{self._name(decoded)} is for offset {entry.offset} of events, but {self.next_offset} was next"
            )
        self._resync = False
        self.next_offset = entry.offset + (max(event.count, 1) if isinstance(event, Gap) else 1)

    def _judge(self, decoded: DecodedEntry) -> str:
        entry, event, state = decoded.entry, decoded.event, self.state
        if isinstance(event, Opening):
            self._compare(decoded, decide_own(state, event, entry.time).entry)
            return "opening-balance"
        if isinstance(event, ClockStep):
            if event != clock.follow(state, entry.time)[1]:
                raise Difference(f"{self._name(decoded)} is for a step of the clock that was not one")
            self._compare(decoded, decide_own(state, event, entry.time).entry)
            return "clock-step"
        due = state.timers.next_due(entry.time)
        if due and due != event:
            what = f"call {due.call} of run {due.run}" if due.call else f"run {due.run}"
            raise Incomplete(f"{self._name(decoded)} passes over the deadline of {what}, which was due")
        if isinstance(event, Event) and entry.code != "credential-in-name":
            return self._judge_event(decoded, event)
        if isinstance(event, Event | Unusable):
            if (entry.decision, entry.state, entry.principal, entry.changes) != ("BLOCK", "none", "", []):
                raise Difference(f"{self._name(decoded)} does not refuse a record that could not be used")
            return "unusable"
        if isinstance(event, Deadline) and not due:
            raise Difference(f"{self._name(decoded)} is for a deadline that was not due")
        self._compare(decoded, decide_own(state, event, entry.time, -1 if due else entry.offset).entry)
        return ""

    def _judge_event(self, decoded: DecodedEntry, event: Event) -> str:
        entry = decoded.entry
        try:
            if decoded.erased:
                why = self.doubt
            elif entry.changes and entry.change("masked"):
                why = "masked"
            elif entry.code == "wrong-payload" and (entry.decision, entry.state) == ("BLOCK", "none"):
                why = "unusable"
            else:
                try:
                    again = decide_again(self.partition_ref, self.state, decoded, event)
                except ValueErased:
                    why = self.doubt or self._lacking
                else:
                    why = "" if again.entry == entry else self.excuse(decoded)
                    if not why:
                        self._compare(decoded, again.entry)
                        return ""
            # Who signed it needs no values, so that much is always checked.
            seals.verify("event", entry.event, entry.seal)
            signer = admission.identify(self.partition_ref, self.state, event, entry.seal).principal
        except seals.BadSeal:
            raise Difference(f"{self._name(decoded)} holds an event whose signature is wrong") from None
        except Refusal:
            signer = ""
        if signer != entry.principal or (not signer and entry.decision != "BLOCK"):
            raise Difference(f"{self._name(decoded)} was not signed by {entry.principal or 'a known key'}")
        return why

    def _compare(self, decoded: DecodedEntry, again: Entry) -> None:
        if again != decoded.entry:
            raise Difference(f"{self._name(decoded)}: {differing(decoded.entry, again)}")

    def _root(self, decoded: DecodedEntry) -> RunKey | None:
        scope = self.state.scopes.get(decoded.scope)
        run = scope.runs.get(decoded.run) if scope else None
        return (decoded.scope, scope.chain(run)[-1].id) if scope and run else None

    def _name(self, decoded: DecodedEntry) -> str:
        entry = decoded.entry
        call = f" of call {entry.call}" if entry.call else ""
        return (
            f"partition {self.partition_ref.partition}, entry {entry.sequence} ({type(decoded.event).__name__}{call})"
        )
