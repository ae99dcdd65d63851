"""Decides a partition's entries again with the gate's own code. `verify` feeds it from an export, and `replay` from a
log.

Signatures and hashes show only that a gate wrote an entry. This module shows that the entry is the one that an honest
gate would have written. It keeps three rules:

- Every offset of `events` and every due deadline has its entry, so a gate cannot pass over a revocation or an expiry.
- An entry is either decided again with the same result, or counted under one of `SKIP_REASONS`.
- Values may be gone only from a run whose erasure is on record.
"""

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

# The reasons for which an entry may be left without being decided again. docs/audit.md lists them for auditors.
SKIP_REASONS = {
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

# A callback that is given the amount of work done since it was last called.
Progress = Callable[[int], None]


class Difference(LedgerDamaged):
    """A stored entry or output is not the one that follows from the signed events."""


class Incomplete(LedgerDamaged):
    """An entry, output or erasure that must be on record is missing."""


class SkippedEntries(Struct):
    """The entries that were not decided again for one reason."""

    count: int = 0
    first: list[str] = []  # the first few, each as partition:entry


class DecisionCounts(Struct):
    """How many entries were decided again with the same result, and which were skipped, by reason."""

    decided: int = 0
    skipped: dict[str, SkippedEntries] = {}

    def skip(self, why: str, partition: int, sequence: int) -> None:
        skipped = self.skipped.get(why) or self.skipped.setdefault(why, SkippedEntries())
        skipped.count += 1
        if skipped.count <= _LISTED:
            skipped.first.append(f"{partition}:{sequence}")


def describe_difference(found: Struct, expected: Struct) -> str:
    """Describe the first field in which two records differ. Its values are quoted only if they are short and public."""
    if type(found) is not type(expected):
        return f"it is a {type(found).__name__}, but should be a {type(expected).__name__}"
    names = [name for name in found.__struct_fields__ if getattr(found, name) != getattr(expected, name)]
    if not names:
        return "it is encoded differently"
    was, due = getattr(found, names[0]), getattr(expected, names[0])
    quotable = isinstance(was, str | int) and names[0] != "resource"
    return f"its {names[0]} is {was!r}, but should be {due!r}" if quotable else f"its field {names[0]} differs"


class DecisionChecker:
    """Checks one partition. Pass every entry to `check` or `skip_hidden` in order, and then call `finish`.

    The state always follows the recorded entry, so an entry that cannot be decided again does not spoil the later ones.
    """

    def __init__(self, partition_ref: PartitionRef, counts: DecisionCounts) -> None:
        self.partition_ref, self.counts, self.state = partition_ref, counts, GateState()
        self.next_offset = 0  # the offset on `events` that the next entry must account for
        self.hidden = 0  # how many entries were given only by their hashes
        # The skip reason that applies to the whole run of the last entry, or "" if none does, as is usual. Once a run's
        # values are missing, its later decisions and outputs may honestly differ from those that are rebuilt.
        self.unverifiable = ""
        self._unverifiable_runs: dict[RunKey, str] = {}  # that reason, by root run
        self._erasures_due: dict[RunKey, str] = {}  # what each run lacks that only an erasure would explain
        self._why_absent = ""  # "erased" or "withheld", for the last entry that came without its values
        self._may_skip_offsets = False  # a hidden entry may have accounted for the offsets before the next one
        self._may_lack_balances = False  # a hidden entry may have been the opening balance of a new limit
        self._saw_other_semantics = False  # so the state may hold what this version's rules cannot produce

    def skip_hidden(self) -> None:
        """Pass over an entry that an export gives only by its hash."""
        self.state.size += 1
        self.hidden += 1
        self._may_skip_offsets = True
        self._may_lack_balances |= not all(self.state.scopes[""].limits.values())

    def check(self, decoded: DecodedEntry, semantics: int, absent: str = "erased") -> str:
        """Check the next entry, and return its skip reason, or "" if it was decided again. Raise Difference or
        Incomplete.

        `semantics` is the version of the rules that decided it. `absent` is "erased" or "withheld", and says why its
        values are missing if they are.
        """
        entry, state = decoded.entry, self.state
        root = self._root_run(decoded) if self._unverifiable_runs or decoded.erased else None
        self.unverifiable = self._unverifiable_runs.get(root, "") if root else ""
        if decoded.erased:
            self.unverifiable = self._why_absent = absent
            if absent == "erased":
                self.require_erasure((decoded.scope, decoded.run), f"the values of entry {entry.sequence} are gone")
        if semantics != SEMANTICS:
            self.unverifiable, self._saw_other_semantics = "other-semantics", True
        try:
            self._check_offset(decoded)
            why = "other-semantics" if semantics != SEMANTICS else self._check_decision(decoded)
            evolve(state, decoded)
        except (Difference, Incomplete):
            raise
        except Exception as fault:  # a gate's key can seal any entry, however senseless
            if not self._saw_other_semantics:
                raise Difference(f"{self._name(decoded)} cannot follow the entries before it") from fault
            why, state.size = "other-semantics", entry.sequence + 1
        if root and entry.change("forget") and root[1] == decoded.run:
            self._unverifiable_runs.pop(root, None)
        elif self.unverifiable and (root := root or self._root_run(decoded)):
            self._unverifiable_runs[root] = self.unverifiable
        if self._erasures_due:
            self.note_erasure(decoded)
        if why:
            self.counts.skip(why, self.partition_ref.partition, entry.sequence)
        else:
            self.counts.decided += 1
        return why

    def run_processor(self, processor: Processor[S], state: S, decoded: DecodedEntry) -> Output | None:
        """Return another processor's output for the entry that was just checked. A crash on that entry
        is a Difference.
        """
        try:
            return processor.step(self.partition_ref, state, decoded)
        except Exception as fault:
            if self._saw_other_semantics:
                return None
            raise Difference(f"{self._name(decoded)} is one that the {processor.name} cannot follow") from fault

    def require_erasure(self, run: RunKey, what: str) -> None:
        """Record that something of the run is missing, so that `finish` fails unless the run's erasure comes later."""
        self._erasures_due.setdefault(run, what)

    def note_erasure(self, decoded: DecodedEntry) -> None:
        if decoded.is_erasure:
            self._erasures_due.pop((decoded.scope, decoded.run), None)

    def finish(self) -> None:
        """Raise Incomplete if something is gone from a run that was never erased, which means that evidence was
        deleted.
        """
        for what in self._erasures_due.values():
            raise Incomplete(f"partition {self.partition_ref.partition}: {what}, and no erasure is on record")

    def why_may_differ(self, decoded: DecodedEntry) -> str:
        """Return the skip reason for which the current entry or its artifact may honestly differ when
        rebuilt, or "".
        """
        state, entry = self.state, decoded.entry
        governing = state.governing_of(decoded.scope)
        if self.unverifiable or (governing.policies and not governing.policy):
            return self.unverifiable or self._why_absent
        if entry.code == "internal-error":
            return "gate-fault"
        if self._why_absent and entry.code in ("over-budget", "values-lost"):
            return self._why_absent
        # These are all the ways in which one scope's entries bear on another's.
        shared = isinstance(decoded.event, PolicyChange) or entry.code in ("over-budget", "repeat")
        limited = self._may_lack_balances and (entry.code.startswith("limit-") or not all(governing.limits.values()))
        return "withheld" if self.hidden and (shared or limited) else ""

    def _check_offset(self, decoded: DecodedEntry) -> None:
        """Require the entry to be for the next offset of `events`. Deadlines, openings and clock steps
        have no offset.
        """
        entry, event = decoded.entry, decoded.event
        if isinstance(event, Deadline | Opening | ClockStep):
            return
        if entry.offset != self.next_offset and not (self._may_skip_offsets and entry.offset > self.next_offset):
            raise Incomplete(
                f"{self._name(decoded)} is for offset {entry.offset} of events, but {self.next_offset} was next"
            )
        self._may_skip_offsets = False
        self.next_offset = entry.offset + (max(event.count, 1) if isinstance(event, Gap) else 1)

    def _check_decision(self, decoded: DecodedEntry) -> str:
        """Compare the entry with the one that the gate should have written, and return its skip reason or ""."""
        entry, event, state = decoded.entry, decoded.event, self.state
        # 1. An opening balance or a clock step is the gate's word, so only the entry that follows from it is checked.
        if isinstance(event, Opening):
            self._compare(decoded, decide_own(state, event, entry.time).entry)
            return "opening-balance"
        if isinstance(event, ClockStep):
            if event != clock.follow(state, entry.time)[1]:
                raise Difference(f"{self._name(decoded)} is for a step of the clock that was not one")
            self._compare(decoded, decide_own(state, event, entry.time).entry)
            return "clock-step"
        # 2. A deadline that is due comes first. Otherwise a gate could let an expired hold or grant be used.
        due = state.timers.next_due(entry.time)
        if due and due != event:
            what = f"call {due.call} of run {due.run}" if due.call else f"run {due.run}"
            raise Incomplete(f"{self._name(decoded)} passes over the deadline of {what}, which was due")
        # 3. A signed event is decided again, which exposes a gate that allowed what its policy forbids.
        if isinstance(event, Event) and entry.code != "credential-in-name":
            return self._check_event(decoded, event)
        # 4. A record that was not kept cannot be decided again, so its entry must be a refusal that changes nothing.
        if isinstance(event, Event | Unusable):
            if (entry.decision, entry.state, entry.principal, entry.changes) != ("BLOCK", "none", "", []):
                raise Difference(f"{self._name(decoded)} does not refuse a record that could not be used")
            return "unusable"
        # 5. What remains is a deadline or a gap. A deadline must not end a call or a run early.
        if isinstance(event, Deadline) and not due:
            raise Difference(f"{self._name(decoded)} is for a deadline that was not due")
        self._compare(decoded, decide_own(state, event, entry.time, -1 if due else entry.offset).entry)
        return ""

    def _check_event(self, decoded: DecodedEntry, event: Event) -> str:
        entry = decoded.entry
        try:
            if decoded.erased:
                why = self.unverifiable
            elif entry.changes and entry.change("masked"):
                why = "masked"
            elif entry.code == "wrong-payload" and (entry.decision, entry.state) == ("BLOCK", "none"):
                why = "unusable"
            else:
                try:
                    again = decide_again(self.partition_ref, self.state, decoded, event)
                except ValueErased:
                    why = self.unverifiable or self._why_absent
                else:
                    why = "" if again.entry == entry else self.why_may_differ(decoded)
                    if not why:
                        self._compare(decoded, again.entry)
                        return ""
            # The signature and the signer can be checked without values. So a gate cannot forge an event and hide that
            # behind an entry which is not decided again.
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
            raise Difference(f"{self._name(decoded)}: {describe_difference(decoded.entry, again)}")

    def _root_run(self, decoded: DecodedEntry) -> RunKey | None:
        scope = self.state.scopes.get(decoded.scope)
        run = scope.runs.get(decoded.run) if scope else None
        return (decoded.scope, scope.chain(run)[-1].id) if scope and run else None

    def _name(self, decoded: DecodedEntry) -> str:
        entry = decoded.entry
        call = f" of call {entry.call}" if entry.call else ""
        return (
            f"partition {self.partition_ref.partition}, entry {entry.sequence} ({type(decoded.event).__name__}{call})"
        )
