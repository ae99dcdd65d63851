"""Replaying a live log: its chain, every decision, and all that was published from it. It writes nothing."""

from msgspec import Struct, field

from callgate.audit.published import Published, without_values
from callgate.client.connection import Connection
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.reader import LedgerReader
from callgate.log.protocol import Log, scan
from callgate.log.search import at
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.processors.gate.verdicts import answer
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS, Output
from callgate.proof.seals import BadSeal
from callgate.proof.trust import PartitionRef
from callgate.records.calls import Call
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.ledger import SEMANTICS
from callgate.verify.decisions import DecisionCounts, Incomplete, Progress, Rederiver
from callgate.verify.outputs import OutputCounts, same_links


class Report(Struct):
    difference: str = ""  # the first; the counts stop there
    entries: int = 0
    blocks: int = 0
    checkpoints: int = 0
    decisions: DecisionCounts = field(default_factory=DecisionCounts)
    verdicts: OutputCounts = field(default_factory=OutputCounts)
    calls: OutputCounts = field(default_factory=OutputCounts)
    artifacts: OutputCounts = field(default_factory=OutputCounts)

    @property
    def ok(self) -> bool:
        return not self.difference


def replay(connection: Connection, progress: Progress = lambda _: None) -> Report:
    report = Report()
    try:
        for partition in connection.partitions(connection.credentials.scope):
            _Replay(connection.log, connection.partition_ref(partition), report).run(progress)
    except LedgerDamaged as fault:
        report.difference = str(fault)
    return report


class _Replay:
    def __init__(self, log: Log, partition_ref: PartitionRef, report: Report) -> None:
        self._log, self._partition_ref, self._report = log, partition_ref, report
        self._reader, self._gate = LedgerReader(log, partition_ref), Rederiver(partition_ref, report.decisions)
        self._correlation, self._assurance = CORRELATOR.state(), ASSURANCE.state()
        # These are fixed before the ledger is read, so that what a gate writes meanwhile cannot look like a loss.
        self._verdicts = Published(log, partition_ref, VERDICTS, report.verdicts)
        self._calls = Published(log, partition_ref, CALLS, report.calls)
        self._artifacts = Published(log, partition_ref, ARTIFACTS, report.artifacts)
        self._heads: dict[int, set[bytes]] = {}
        for record in scan(log, "checkpoints", partition_ref.partition):
            head = read_checkpoint(partition_ref.trust, record.value, record.seal)
            if head and head.partition == partition_ref.partition:
                self._heads.setdefault(head.size, set()).add(head.root)

    def run(self, progress: Progress) -> None:
        log, reader, gate, where = self._log, self._reader, self._gate, f"partition {self._partition_ref.partition}"
        self._check_genesis()
        log.run(reader.keyring.honour_deletions())
        self._check_head()
        for counted in reader.blocks():
            self._check_head()
            semantics = counted.block.semantics
            try:
                decoded_entries = log.run(reader.decoded_entries(counted))
            except UsageError as error:
                if semantics != SEMANTICS:
                    raise
                raise LedgerDamaged(f"{where}, block {counted.block.index} has an unreadable entry") from error
            for decoded in decoded_entries:
                gate.take(decoded, semantics)
                self._rebuild(decoded)
                self._report.entries += 1
            if counted.block.next_offset != gate.next_offset:
                raise Incomplete(f"{where}: offset {gate.next_offset} of events is not accounted for")
            self._report.blocks += 1
            progress(len(decoded_entries))
        size = reader.head.size
        if self._heads:
            raise Incomplete(
                f"{where} of the ledger has {size} entries, and no block that ends at {max(self._heads)} "
                "as a signed checkpoint does: a block is missing or changed"
            )
        for published in (self._verdicts, self._calls, self._artifacts):
            published.finish(size)
        # A run may have been erased while we read.
        for counted in reader.blocks():
            for leaf in counted.body.entries:
                gate.note_erasure(decode_entry(leaf, None))
        gate.finish()

    def _check_genesis(self) -> None:
        trust, first = (
            self._partition_ref.trust,
            self._log.run(at(self._log, "ledger", self._partition_ref.partition, 0)),
        )
        try:
            if first and first.value == trust.genesis:
                return trust.check_genesis(first.seal)
        except BadSeal:
            pass
        raise LedgerDamaged(
            f"partition {self._partition_ref.partition} does not start with this deployment's genesis record"
        )

    def _check_head(self) -> None:
        head = self._reader.head
        if roots := self._heads.pop(head.size, None):
            if roots != {head.root}:
                raise LedgerDamaged(
                    f"partition {head.partition} differs from the checkpoint of its {head.size} entries"
                )
            self._report.checkpoints += 1

    def _rebuild(self, decoded: DecodedEntry) -> None:
        partition_ref = self._partition_ref
        self._compare(self._verdicts, answer(partition_ref.trust.deployment, partition_ref.partition, decoded), decoded)
        call = self._gate.processor(CORRELATOR, self._correlation, decoded)
        artifact = self._gate.processor(ASSURANCE, self._assurance, decoded)
        if call:
            self._compare(self._calls, call, decoded)
        if artifact and (stored := self._compare(self._artifacts, artifact, decoded)) and ASSURANCE.adopt:
            ASSURANCE.adopt(self._assurance, stored)

    def _compare(self, published: Published, rebuilt: Output, decoded: DecodedEntry) -> bytes:
        """Returns the stored bytes, if there are any."""
        value, gate, run, stored = encode(rebuilt), self._gate, (decoded.scope, decoded.run), b""
        try:
            found = published.pop(rebuilt, value, isinstance(rebuilt, Call) and gate.doubt == "erased")
        except Incomplete as gap:
            if not isinstance(rebuilt, Call):
                raise Incomplete(f"partition {self._partition_ref.partition}: {gap}") from None
            gate.owe(run, str(gap))
            published.counts.not_rebuilt += 1
            found = None
        if found:
            output, stored = found
            if stored == value:
                published.counts.same += 1
            elif self._is_excused(published, output, rebuilt, decoded):
                published.counts.not_rebuilt += 1
            else:
                raise published.mismatch(output, rebuilt)
        if gate.doubt and published is not self._verdicts:
            published.allow_variants()
        published.check_repeats()
        return stored

    def _is_excused(self, published: Published, found: Output, rebuilt: Output, decoded: DecodedEntry) -> bool:
        gate = self._gate
        if gate.doubt == "other-semantics":
            return True
        if isinstance(found, Call) and isinstance(rebuilt, Call):
            gate.owe((decoded.scope, decoded.run), str(published.mismatch(found, rebuilt)).partition(", ")[2])
            return without_values(found) == without_values(rebuilt)
        return published is self._artifacts and bool(gate.doubt) and same_links(found, rebuilt)
