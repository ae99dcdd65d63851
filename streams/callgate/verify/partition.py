"""Making one partition of an export again: its decisions and its artifacts."""

from collections import deque
from hashlib import sha256

from msgspec.structs import replace

from callgate.errors import UsageError
from callgate.processors.assurance.processor import ASSURANCE
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import decode, encode
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.exports import AHEAD, ERASED, HASHED, ExportEntries, Selection
from callgate.records.ledger import SEMANTICS
from callgate.verify.call_reports import CallReports
from callgate.verify.decisions import DecisionCounts, Difference, Incomplete, Rederiver, differing
from callgate.verify.outputs import OutputCounts, same_links


class PartitionVerifier:
    def __init__(
        self, partition_ref: PartitionRef, selection: Selection, tally: DecisionCounts, artifacts: OutputCounts
    ) -> None:
        self.gate = Rederiver(partition_ref, tally)
        self._partition_ref, self._until, self._counts = partition_ref, selection.until, artifacts
        self._assurance = ASSURANCE.state()
        self._stored: deque[bytes] = deque()
        self._beyond = False
        self._unpublished = -1  # the first entry whose artifact is not in the file

    def take(self, frame: ExportEntries, call_reports: CallReports | None) -> None:
        gate, known = self.gate, frame.semantics == SEMANTICS
        gate.state.secret = gate.state.secret or frame.secret
        for sealed in frame.artifacts:
            self._partition_ref.trust.from_gate("artifact", sealed.value, sealed.seal)
        self._stored = deque(sealed.value for sealed in frame.artifacts)
        for form, leaf, private in zip(frame.forms, frame.entries, frame.private, strict=True):
            if form == HASHED:
                if not self._beyond:
                    gate.hide()
                continue
            try:
                decoded = decode_entry(leaf, private or None)
            except UsageError:
                if known:
                    raise Difference(f"{self._where(gate.state.size)} cannot be read") from None
                gate.tally.skip("other-semantics", self._partition_ref.partition, gate.state.size)
                gate.hide()
                continue
            if self._beyond:
                gate.note_erasure(decoded)
                continue
            why = gate.take(decoded, frame.semantics, "erased" if form & ~AHEAD == ERASED else "withheld")
            rebuilt, published = gate.processor(ASSURANCE, self._assurance, decoded), None
            if known and isinstance(rebuilt, AssuranceArtifact):
                published = self._compare(decoded, rebuilt)
            self._beyond = 0 < self._until < decoded.entry.time and not form & AHEAD
            if call_reports:
                call_reports.take(self._partition_ref.partition, decoded, why, published, published is rebuilt)
        if self._stored and known:
            raise Difference(f"an artifact before {self._where(gate.state.size)} does not follow from the entries")
        if self._stored:
            last = decode(self._stored[-1], AssuranceArtifact)
            self._assurance.count, self._assurance.previous = last.sequence + 1, sha256(self._stored[-1]).digest()
            self._counts.not_rebuilt += len(self._stored)

    def _compare(self, decoded: DecodedEntry, rebuilt: AssuranceArtifact) -> AssuranceArtifact | None:
        """The published artifact, which is `rebuilt` itself where the two are the same."""
        sequence, counts = decoded.entry.sequence, self._counts
        if not self._stored:
            self._unpublished = sequence if self._unpublished < 0 else self._unpublished
            counts.unpublished += 1
            return None
        if self._unpublished >= 0:
            raise Incomplete(f"the artifact of {self._where(self._unpublished)} is missing")
        value, made = self._stored.popleft(), self._assurance.previous
        self._assurance.previous = sha256(value).digest()
        if self._assurance.previous == made:
            counts.same += 1
            return rebuilt
        found, linked = decode(value, AssuranceArtifact), rebuilt
        if found.entry > sequence:
            raise Incomplete(f"the artifact of {self._where(sequence)} is missing")
        if self.gate.hidden:  # other scopes' artifacts share the numbers and the chain
            linked = replace(rebuilt, sequence=found.sequence, previous=found.previous, supersedes=found.supersedes)
            if encode(linked) == value:
                counts.same += 1
                return rebuilt
        why = self.gate.excuse(decoded)
        if why != "other-semantics" and not (why and same_links(found, linked)):
            raise Difference(f"the artifact of {self._where(sequence)}: {differing(found, linked)}")
        counts.not_rebuilt += 1
        return found

    def _where(self, sequence: int) -> str:
        return f"partition {self._partition_ref.partition}, entry {sequence}"
