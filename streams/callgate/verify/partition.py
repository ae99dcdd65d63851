"""Re-derives one partition of an export, which is step 3 of `verifier`.

An export may give an entry whole, without its values, or only by its hash, and may end at a chosen time. This module
deals with those forms, and pairs each rebuilt artifact with the published one. The judging is done by `decisions` and
`outputs`.
"""

from collections import deque

from callgate.errors import UsageError
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import decode
from callgate.records.entries import DecodedEntry, LaterVersion, decode_entry
from callgate.records.exports import AHEAD, ERASED, HASHED, ExportEntries
from callgate.verify.call_reports import CallReports
from callgate.verify.decisions import DecisionChecker, Difference, Incomplete
from callgate.verify.outputs import ArtifactChecker
from callgate.verify.report import Verification


class PartitionVerifier:
    """Checks one partition's frames in order, and keeps its counts in the `Verification` that it is given."""

    def __init__(self, partition_ref: PartitionRef, result: Verification, call_reports: CallReports | None) -> None:
        self.decisions = DecisionChecker(partition_ref, result.decisions)
        self._artifacts, self._counts = ArtifactChecker(self.decisions, result.artifacts), result.artifacts
        self._partition_ref, self._until, self._call_reports = partition_ref, result.selection.until, call_reports
        self._published: deque[bytes] = deque()  # the frame's artifacts that have not been compared yet
        self._is_past_period = False
        self._first_unpublished = -1  # the first entry whose artifact is not in the file

    def check(self, frame: ExportEntries) -> None:
        """Raise Difference or Incomplete unless the frame's entries and artifacts follow from those before them."""
        decisions = self.decisions
        decisions.state.secret = decisions.state.secret or frame.secret
        # 1. Artifacts are not in the Merkle tree, so each needs a gate's seal. Otherwise the exporter could write them.
        for sealed in frame.artifacts:
            self._partition_ref.trust.from_gate("artifact", sealed.value, sealed.seal)
        self._published = deque(sealed.value for sealed in frame.artifacts)
        # 2. Each entry that the export shows is decided again, and the artifact that it gives rise to is rebuilt.
        for form, leaf, private in zip(frame.forms, frame.entries, frame.private, strict=True):
            if form == HASHED:
                if not self._is_past_period:
                    decisions.skip_hidden()
                continue
            try:
                decoded = decode_entry(leaf, private or None)
            except LaterVersion:
                raise
            except UsageError:
                raise Difference(f"{self._name(decisions.state.size)} cannot be read") from None
            if self._is_past_period:  # a later erasure still explains values that are gone from the period
                decisions.note_erasure(decoded)
            else:
                self._check_entry(decoded, form)
        # 3. An artifact that is left over vouches for a run that the entries do not show.
        if self._published:
            raise Difference(f"an artifact before {self._name(decisions.state.size)} does not follow from the entries")

    def _check_entry(self, decoded: DecodedEntry, form: int) -> None:
        skip_reason = self.decisions.check(decoded, "erased" if form & ~AHEAD == ERASED else "withheld")
        rebuilt = self._artifacts.rebuild(decoded)
        published = self._check_artifact(decoded, rebuilt) if rebuilt else None
        self._is_past_period = 0 < self._until < decoded.entry.time and not form & AHEAD
        if self._call_reports:
            self._call_reports.add(self._partition_ref.partition, decoded, skip_reason, published, published is rebuilt)

    def _check_artifact(self, decoded: DecodedEntry, rebuilt: AssuranceArtifact) -> AssuranceArtifact | None:
        """Return the published artifact, which is `rebuilt` itself if the two are the same, or None if there is none
        yet.

        Artifacts are published in order, so only the last ones can honestly be absent. A gap would let an exporter
        leave out the artifact of a run that failed.
        """
        sequence = decoded.entry.sequence
        if not self._published:
            self._first_unpublished = sequence if self._first_unpublished < 0 else self._first_unpublished
            self._counts.unpublished += 1
            return None
        if self._first_unpublished >= 0:
            raise Incomplete(f"the artifact of {self._name(self._first_unpublished)} is missing")
        published, name = self._published.popleft(), f"the artifact of {self._name(sequence)}"
        if not self._artifacts.is_identical(published) and decode(published, AssuranceArtifact).entry > sequence:
            raise Incomplete(f"{name} is missing")
        return self._artifacts.compare(published, rebuilt, decoded, self.decisions.why_may_differ(decoded), name)

    def _name(self, sequence: int) -> str:
        return f"partition {self._partition_ref.partition}, entry {sequence}"
