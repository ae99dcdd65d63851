"""Decides a partition's entries again with the gate's own code. `verify` feeds it from an export, and `replay` from a
log.

Signatures and hashes show only that a gate wrote an entry. This module shows that the entry is the one that an honest
gate would have written. It keeps four rules:

- Every offset of `events` and every due deadline has its entry, so a gate cannot pass over a revocation or an expiry.
- An entry is either decided again with the same result, or counted under one of `SKIP_REASONS`.
- Each entry is decided under the versions that it names, and the version of the rules never goes down.
- Values may be gone only from a run whose erasure is on record.
"""

from collections.abc import Callable

from msgspec import Struct, field

from callgate.errors import LedgerDamaged
from callgate.inspection.version import is_this_version
from callgate.policy.rulings import ValueErased
from callgate.processors.correlator import RunKey
from callgate.processors.gate import admission, clock
from callgate.processors.gate.context import Refusal
from callgate.processors.gate.decide import Again, decide_own
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.replay import comparable, effect_of, inspect_again, is_same_ruling, reopen, rule_again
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
from callgate.records.ledger import Entry
from callgate.records.versions import RULING
from callgate.verify.drift import Drift

# The reasons for which an entry may be left without being decided again. docs/audit.md lists them for auditors.
SKIP_REASONS = {
    "masked": "they were ruled on again, but only a masked copy of the payload was kept, so it was not inspected again",
    "erased": "they need values that were erased",
    "withheld": "they need values or entries that the export leaves out",
    "unusable": "the record was unsigned, forged, unreadable, not whole or named with a credential, and was not kept",
    "opening-balance": "a new limit's history is worked out apart from the gate's rules",
    "clock-step": "the gate's clock was set back, or forward again, which only the gate can vouch for",
    "unloadable-policy": "their policy does not load in this version",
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

    signatures: int = 0
    decided: int = 0
    under_earlier_rules: int = 0  # how many of those that were decided again
    skipped: dict[str, SkippedEntries] = {}
    drift: Drift = field(default_factory=Drift)

    @property
    def not_decided(self) -> int:
        return sum(each.count for each in self.skipped.values())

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
        self._versions = 1, 1  # of the last entry's ruling and assurance

    def skip_hidden(self) -> None:
        """Pass over an entry that an export gives only by its hash."""
        self.state.size += 1
        self.hidden += 1
        self._may_skip_offsets = True
        self._may_lack_balances |= not all(self.state.scopes[""].limits.values())

    def check(self, decoded: DecodedEntry, absent: str = "erased") -> str:
        """Check the next entry, and return its skip reason, or "" if it was decided again. Raise Difference or
        Incomplete.

        `absent` is "erased" or "withheld", and says why its values are missing if they are.
        """
        entry, state = decoded.entry, self.state
        root = self._root_run(decoded) if self._unverifiable_runs or decoded.erased else None
        self.unverifiable = self._unverifiable_runs.get(root, "") if root else ""
        if decoded.erased:
            self.unverifiable = self._why_absent = absent
            if absent == "erased":
                self.require_erasure((decoded.scope, decoded.run), f"the values of entry {entry.sequence} are gone")
        # Otherwise a gate could pick, call by call, the version whose rules suit it.
        if entry.ruling < self._versions[0] or entry.assurance < self._versions[1]:
            raise Difference(f"{self._name(decoded)} names an earlier version than the entry before it")
        self._versions = entry.ruling, entry.assurance
        try:
            self._check_offset(decoded)
            why = self._check_decision(decoded)
            evolve(state, decoded)
        except (Difference, Incomplete):
            raise
        except Exception as fault:  # a gate's key can seal any entry, however senseless
            raise Difference(f"{self._name(decoded)} cannot follow the entries before it") from fault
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
            self.counts.under_earlier_rules += entry.ruling < RULING
        return why

    def run_processor(self, processor: Processor[S], state: S, decoded: DecodedEntry) -> Output | None:
        """Return another processor's output for the entry that was just checked. A crash on that entry
        is a Difference.
        """
        try:
            return processor.step(self.partition_ref, state, decoded)
        except Exception as fault:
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
        if governing.policy and governing.loaded is None:
            return "unloadable-policy"
        # A code excuses only a refusal, or a gate could allow anything by giving it that code.
        code = entry.code if entry.decision == "BLOCK" else ""
        if code == "internal-error" and entry.state == "none":
            return "gate-fault"
        if self._why_absent and code in ("over-budget", "values-lost"):
            return self._why_absent
        # These are all the ways in which one scope's entries bear on another's.
        shared = isinstance(decoded.event, PolicyChange) or code in ("over-budget", "repeat")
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
            self._check_own(decoded, event)
            return "opening-balance"
        if isinstance(event, ClockStep):
            # A hidden entry may have moved the time on, so a step can be checked only where none is hidden.
            if not self.hidden and event != clock.follow(state, entry.time)[1]:
                raise Difference(f"{self._name(decoded)} is for a step of the clock that was not one")
            self._check_own(decoded, event)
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
        self._check_own(decoded, event, -1 if due else entry.offset)
        return ""

    def _check_event(self, decoded: DecodedEntry, event: Event) -> str:
        entry = decoded.entry
        # 1. The signature and the signer need no values, so they are checked whatever else cannot be. A gate cannot
        #    forge an event and hide that behind an entry which is not decided again.
        try:
            signed = reopen(decoded, event)
            signed.signer = admission.identify(self.partition_ref, self.state, event, entry.seal)
        except seals.BadSeal:
            raise Difference(f"{self._name(decoded)} holds an event whose signature is wrong") from None
        except Refusal:
            pass
        signer = signed.signer.principal if signed.signer else ""
        if signer != entry.principal or (not signer and entry.decision != "BLOCK"):
            raise Difference(f"{self._name(decoded)} was not signed by {entry.principal or 'a known key'}")
        self.counts.signatures += 1
        if decoded.erased:
            return self.unverifiable
        if entry.code == "wrong-payload" and (entry.decision, entry.state) == ("BLOCK", "none"):
            return "unusable"
        try:
            # 2. The ruling follows from the recorded findings, under the rules of the entry's own version.
            again = rule_again(self.partition_ref, self.state, decoded, signed)
            if not is_same_ruling(decoded, again):
                if again.entry.code == "unloadable-policy":
                    self._note_drift(decoded, again.entry, "is under a policy that does not load")
                    return self.why_may_differ(decoded) or "unloadable-policy"
                if why := self.why_may_differ(decoded):
                    return why
                raise self._difference(decoded, again)
            if entry.changes and entry.change("masked"):
                return "gate-fault" if entry.code == "internal-error" else "masked"
            # 3. The findings follow from the payload. Only another version of inspection excuses a difference.
            today = inspect_again(self.partition_ref, self.state, decoded, signed)
            if today and (is_this_version(entry.inspection) or effect_of(today.entry) != effect_of(entry)):
                self._note_drift(decoded, today.entry, "does not record what inspection finds in it")
        except ValueErased:
            return self.unverifiable or self._why_absent
        return ""

    def _note_drift(self, decoded: DecodedEntry, today: Entry, otherwise: str) -> None:
        """Note that this version would decide differently, or raise Difference if it is the version that decided."""
        if is_this_version(decoded.entry.inspection):
            raise Difference(f"{self._name(decoded)} {otherwise}")
        self.counts.drift.add_decision(self.partition_ref.partition, decoded, today)

    def _check_own(self, decoded: DecodedEntry, cause: Deadline | Gap | Opening | ClockStep, offset: int = -1) -> None:
        entry = decoded.entry
        again = decide_own(self.state, cause, entry.time, offset, Again(entry.ruling, entry.assurance))
        if not is_same_ruling(decoded, again):
            raise self._difference(decoded, again)

    def _difference(self, decoded: DecodedEntry, again: DecodedEntry) -> Difference:
        return Difference(f"{self._name(decoded)}: {describe_difference(*comparable(decoded, again))}")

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
