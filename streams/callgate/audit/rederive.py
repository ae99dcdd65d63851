"""Deciding a partition's entries again. `replay` feeds this from a log, and `verify` from an export."""

from collections.abc import Callable

from msgspec import Struct

from callgate.errors import LedgerDamaged
from callgate.policy.rulings import Erased
from callgate.processors.correlator import RunKey
from callgate.processors.fold import Fold, Output, Place, S
from callgate.processors.gate import clock, door
from callgate.processors.gate.case import Refusal
from callgate.processors.gate.decide import decide_again, decide_own
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import State
from callgate.proof import seals
from callgate.records.events import (
    ClockStep,
    Deadline,
    Erasure,
    Event,
    Gap,
    KeyChange,
    Opening,
    PolicyChange,
    Unusable,
)
from callgate.records.ledger import SEMANTICS, Entry, Posting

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


class Tally(Struct):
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


def is_erasure(posting: Posting) -> bool:
    return isinstance(posting.event, Erasure) and posting.entry.decision == "ALLOW"


def revoked_by(posting: Posting) -> bytes:
    """The key that the entry revokes for the whole deployment, if any."""
    event, accepted = posting.event, posting.entry.decision == "ALLOW"
    return event.key if accepted and isinstance(event, KeyChange) and event.revoked and not event.scope else b""


class Rederiver:
    """State always follows the recorded entry, so one that cannot be decided again does not spoil the rest."""

    def __init__(self, place: Place, tally: Tally) -> None:
        self.place, self.tally, self.state = place, tally, State()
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

    def take(self, posting: Posting, semantics: int, absent: str = "erased") -> str:
        """Returns why it was not decided again, or nothing if it was. `absent` says why values are not there."""
        entry, state = posting.entry, self.state
        root = self._root(posting) if self._doubts or posting.erased else None
        self.doubt = self._doubts.get(root, "") if root else ""
        if posting.erased:
            self.doubt = self._lacking = absent
            if absent == "erased":
                self.owe((posting.scope, posting.run), f"the values of entry {entry.sequence} are gone")
        if semantics != SEMANTICS:
            self.doubt, self._foreign = "other-semantics", True
        try:
            self._account(posting)
            why = "other-semantics" if semantics != SEMANTICS else self._judge(posting)
            evolve(state, posting)
        except (Difference, Incomplete):
            raise
        except Exception as fault:  # a gate's key can seal any entry, however senseless
            if not self._foreign:
                raise Difference(f"{self._name(posting)} cannot follow the entries before it") from fault
            why, state.size = "other-semantics", entry.sequence + 1
        if root and entry.change("forget") and root[1] == posting.run:
            self._doubts.pop(root, None)
        elif self.doubt and (root := root or self._root(posting)):
            self._doubts[root] = self.doubt
        if self._owed:
            self.note_erasure(posting)
        if why:
            self.tally.skip(why, self.place.partition, entry.sequence)
        else:
            self.tally.decided += 1
        return why

    def fold(self, fold: Fold[S], state: S, posting: Posting) -> Output | None:
        """What another processor makes of the last entry."""
        try:
            return fold.step(self.place, state, posting)
        except Exception as fault:
            if self._foreign:
                return None
            raise Difference(f"{self._name(posting)} is one that the {fold.name} cannot follow") from fault

    def owe(self, run: RunKey, what: str) -> None:
        """Only the run's erasure, later in the ledger, excuses this."""
        self._owed.setdefault(run, what)

    def note_erasure(self, posting: Posting) -> None:
        if is_erasure(posting):
            self._owed.pop((posting.scope, posting.run), None)

    def finish(self) -> None:
        for what in self._owed.values():
            raise Incomplete(f"partition {self.place.partition}: {what}, and no erasure is on record")

    def excuse(self, posting: Posting) -> str:
        """Why the last entry, or what is made of it, may differ from the record without any fault."""
        state, entry = self.state, posting.entry
        governing = state.governing_of(posting.scope)
        if self.doubt or (governing.policies and not governing.policy):
            return self.doubt or self._lacking
        if entry.code == "internal-error":
            return "gate-fault"
        if self._lacking and entry.code in ("over-budget", "values-lost"):
            return self._lacking
        # These are all the ways in which one scope's entries bear on another's.
        shared = isinstance(posting.event, PolicyChange) or entry.code in ("over-budget", "repeat")
        limited = self._unopened and (entry.code.startswith("limit-") or not all(governing.limits.values()))
        return "withheld" if self.hidden and (shared or limited) else ""

    def _account(self, posting: Posting) -> None:
        entry, event = posting.entry, posting.event
        if isinstance(event, Deadline | Opening | ClockStep):
            return
        if entry.offset != self.next_offset and not (self._resync and entry.offset > self.next_offset):
            raise Incomplete(
                f"{self._name(posting)} is for offset {entry.offset} of events, but {self.next_offset} was next"
            )
        self._resync = False
        self.next_offset = entry.offset + (max(event.count, 1) if isinstance(event, Gap) else 1)

    def _judge(self, posting: Posting) -> str:
        entry, event, state = posting.entry, posting.event, self.state
        if isinstance(event, Opening):
            self._compare(posting, decide_own(state, event, entry.time).entry)
            return "opening-balance"
        if isinstance(event, ClockStep):
            if event != clock.follow(state, entry.time)[1]:
                raise Difference(f"{self._name(posting)} is for a step of the clock that was not one")
            self._compare(posting, decide_own(state, event, entry.time).entry)
            return "clock-step"
        due = state.timers.next_due(entry.time)
        if due and due != event:
            what = f"call {due.call} of run {due.run}" if due.call else f"run {due.run}"
            raise Incomplete(f"{self._name(posting)} passes over the deadline of {what}, which was due")
        if isinstance(event, Event) and entry.code != "credential-in-name":
            return self._judge_event(posting, event)
        if isinstance(event, Event | Unusable):
            if (entry.decision, entry.state, entry.principal, entry.changes) != ("BLOCK", "none", "", []):
                raise Difference(f"{self._name(posting)} does not refuse a record that could not be used")
            return "unusable"
        if isinstance(event, Deadline) and not due:
            raise Difference(f"{self._name(posting)} is for a deadline that was not due")
        self._compare(posting, decide_own(state, event, entry.time, -1 if due else entry.offset).entry)
        return ""

    def _judge_event(self, posting: Posting, event: Event) -> str:
        entry = posting.entry
        try:
            if posting.erased:
                why = self.doubt
            elif entry.changes and entry.change("masked"):
                why = "masked"
            elif entry.code == "wrong-payload" and (entry.decision, entry.state) == ("BLOCK", "none"):
                why = "unusable"
            else:
                try:
                    again = decide_again(self.place, self.state, posting, event)
                except Erased:
                    why = self.doubt or self._lacking
                else:
                    why = "" if again.entry == entry else self.excuse(posting)
                    if not why:
                        self._compare(posting, again.entry)
                        return ""
            # Who signed it needs no values, so that much is always checked.
            seals.verify("event", entry.event, entry.seal)
            signer = door.identify(self.place, self.state, event, entry.seal).principal
        except seals.BadSeal:
            raise Difference(f"{self._name(posting)} holds an event whose signature is wrong") from None
        except Refusal:
            signer = ""
        if signer != entry.principal or (not signer and entry.decision != "BLOCK"):
            raise Difference(f"{self._name(posting)} was not signed by {entry.principal or 'a known key'}")
        return why

    def _compare(self, posting: Posting, again: Entry) -> None:
        if again != posting.entry:
            raise Difference(f"{self._name(posting)}: {differing(posting.entry, again)}")

    def _root(self, posting: Posting) -> RunKey | None:
        scope = self.state.scopes.get(posting.scope)
        run = scope.runs.get(posting.run) if scope else None
        return (posting.scope, scope.chain(run)[-1].id) if scope and run else None

    def _name(self, posting: Posting) -> str:
        entry = posting.entry
        call = f" of call {entry.call}" if entry.call else ""
        return f"partition {self.place.partition}, entry {entry.sequence} ({type(posting.event).__name__}{call})"
