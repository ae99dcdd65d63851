"""Making one partition of an export again: its decisions and its artifacts."""

from msgspec.structs import replace

from callgate.audit.published import Compared, same_links
from callgate.audit.rederive import Difference, Incomplete, Rederiver, Tally, differing
from callgate.audit.stories import Stories
from callgate.errors import UsageError
from callgate.log.protocol import Record
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.fold import ARTIFACTS, Output, Place
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import encode
from callgate.records.exports import ERASED, HASHED, ExportEntries, Selection
from callgate.records.ledger import SEMANTICS, Posting
from callgate.worker.outlet import unseal
from callgate.worker.reader import posting_of


class Reworking:
    def __init__(self, place: Place, selection: Selection, tally: Tally, artifacts: Compared) -> None:
        self.gate = Rederiver(place, tally)
        self._place, self._until, self._counts = place, selection.until, artifacts
        self._assurance = ASSURANCE.state()
        self._beyond = False
        self._unpublished = -1  # the first entry whose artifact is not in the file

    def take(self, frame: ExportEntries, stories: Stories | None) -> None:
        gate, stored = self.gate, self._artifacts(frame)
        gate.state.secret = gate.state.secret or frame.secret
        for form, leaf, private in zip(frame.forms, frame.entries, frame.private, strict=True):
            if form == HASHED:
                if not self._beyond:
                    gate.hide()
                continue
            try:
                posting = posting_of(leaf, private or None)
            except UsageError:
                if frame.semantics == SEMANTICS:
                    raise Difference(f"{self._where(gate.state.size)} cannot be read") from None
                gate.tally.skip("other-semantics", self._place.partition, gate.state.size)
                gate.hide()
                continue
            if self._beyond:
                gate.note_erasure(posting)
                continue
            why = gate.take(posting, frame.semantics, "erased" if form == ERASED else "withheld")
            rebuilt = gate.fold(ASSURANCE, self._assurance, posting)
            published = stored.pop(posting.entry.sequence, None)
            same = self._compare(posting, rebuilt, published) if rebuilt or published else False
            self._beyond = 0 < self._until < posting.entry.time
            if stories:
                stories.take(self._place.partition, posting, why, published[0] if published else None, same)
        if stored:
            raise Difference(f"{self._where(min(stored))} is not where its artifact is in the file")

    def _artifacts(self, frame: ExportEntries) -> dict[int, tuple[AssuranceArtifact, bytes]]:
        found = {}
        for sealed in frame.artifacts:
            artifact = unseal(self._place, ARTIFACTS, Record(0, b"", sealed.value, sealed.seal))
            if not isinstance(artifact, AssuranceArtifact):
                raise Difference(f"partition {self._place.partition} has an artifact that no gate sealed")
            found[artifact.entry] = artifact, sealed.value
        return found

    def _compare(
        self, posting: Posting, rebuilt: Output | None, published: tuple[AssuranceArtifact, bytes] | None
    ) -> bool:
        sequence, counts = posting.entry.sequence, self._counts
        if published is None:
            self._unpublished = sequence if self._unpublished < 0 else self._unpublished
            counts.unpublished += 1
            return False
        if self._unpublished >= 0:
            raise Incomplete(f"the artifact of {self._where(self._unpublished)} is missing")
        found, value = published
        if ASSURANCE.adopt:
            ASSURANCE.adopt(self._assurance, value)
        if isinstance(rebuilt, AssuranceArtifact):
            if self.gate.hidden:  # other scopes' artifacts share the numbers and the chain
                links = {name: getattr(found, name) for name in ("sequence", "previous", "supersedes")}
                rebuilt = replace(rebuilt, **links)
            if encode(rebuilt) == value:
                counts.same += 1
                return True
        why = self.gate.excuse(posting)
        if why != "other-semantics" and not (why and same_links(found, rebuilt)):
            how = differing(found, rebuilt) if rebuilt else "there should be none"
            raise Difference(f"the artifact of {self._where(sequence)}: {how}")
        counts.not_rebuilt += 1
        return False

    def _where(self, sequence: int) -> str:
        return f"partition {self._place.partition}, entry {sequence}"
