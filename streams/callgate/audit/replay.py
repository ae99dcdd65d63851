"""Replays a live log, to check its chain, every decision and everything that was published from it.

Decisions and artifacts are judged by the same code as in an export, which is in `callgate.verify`. A replay also checks
the blocks, the checkpoints and the topics `verdicts` and `calls`, which an export does not hold. It writes nothing, and
a gate may go on writing while it runs.
"""

from msgspec import Struct, field

from callgate.audit.erase import without_values
from callgate.audit.published import PublishedOutputs
from callgate.client.connection import Connection
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.reader import LedgerReader
from callgate.log.protocol import Log, scan
from callgate.log.search import at
from callgate.processors.correlator import CORRELATOR, RunKey
from callgate.processors.gate.verdicts import answer
from callgate.proof.chain import CountedBlock
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS, Output
from callgate.proof.seals import BadSeal
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry, LaterVersion, decode_entry
from callgate.verify.decisions import (
    DecisionChecker,
    DecisionCounts,
    Difference,
    Incomplete,
    Progress,
    describe_difference,
)
from callgate.verify.outputs import ArtifactChecker, OutputCounts, without_words
from callgate.verify.summary import Status, summarize


class ReplayReport(Struct):
    """The result of a replay. The field names are the keys of `callgate replay --json`."""

    status: Status = "failed"
    summary: str = ""  # what was checked and what was not, or the difference
    difference: str = ""  # the first that was found, at which the replay and its counts stopped
    entries: int = 0
    blocks: int = 0
    checkpoints: int = 0
    decisions: DecisionCounts = field(default_factory=DecisionCounts)
    verdicts: OutputCounts = field(default_factory=OutputCounts)
    calls: OutputCounts = field(default_factory=OutputCounts)
    artifacts: OutputCounts = field(default_factory=OutputCounts)

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0: nothing differs, and no drift would have stopped a call that ran."""
        return not (self.difference or self.decisions.drift.would_stop)


def replay(connection: Connection, progress: Progress = lambda _: None) -> ReplayReport:
    """Replay every partition that the credentials may read, and stop at the first difference."""
    report = ReplayReport()
    try:
        for partition in connection.partitions(connection.credentials.scope):
            _PartitionReplay(connection.log, connection.partition_ref(partition), report).run(progress)
    except LedgerDamaged as fault:
        report.summary = report.difference = str(fault)
    else:
        outputs = {"verdicts": report.verdicts, "calls": report.calls, "artifacts": report.artifacts}
        report.status, report.summary = summarize(report.decisions, outputs)
    return report


class _PartitionReplay:
    def __init__(self, log: Log, partition_ref: PartitionRef, report: ReplayReport) -> None:
        self._log, self._partition_ref, self._report = log, partition_ref, report
        self._name = f"partition {partition_ref.partition}"
        self._reader = LedgerReader(log, partition_ref)
        self._decisions = DecisionChecker(partition_ref, report.decisions)
        self._artifact_checker = ArtifactChecker(self._decisions, report.artifacts)
        self._correlation = CORRELATOR.state()
        # The outputs and checkpoints to compare are fixed before the ledger is read. Otherwise one that a gate wrote
        # meanwhile would look like proof that the ledger's end was lost.
        self._verdicts = PublishedOutputs(log, partition_ref, VERDICTS, report.verdicts)
        self._calls = PublishedOutputs(log, partition_ref, CALLS, report.calls)
        self._artifacts = PublishedOutputs(log, partition_ref, ARTIFACTS, report.artifacts)
        self._signed_roots: dict[int, set[bytes]] = {}  # by size, for the checkpoints that have not been reached yet
        for record in scan(log, "checkpoints", partition_ref.partition):
            head = read_checkpoint(partition_ref.trust, record.value, record.seal)
            if head and head.partition == partition_ref.partition:
                self._signed_roots.setdefault(head.size, set()).add(head.root)

    def run(self, progress: Progress) -> None:
        reader, decisions = self._reader, self._decisions
        # 1. The ledger starts with this deployment's genesis record.
        self._check_genesis()
        self._log.run(reader.keyring.honour_deletions())
        self._check_head()
        for counted in reader.blocks():
            # 2. Each block extends the chain, which the reader checks, and agrees with any checkpoint of its size.
            self._check_head()
            # 3. Each entry follows from its event, and what was published follows from the entry.
            decoded_entries = self._decode(counted)
            for decoded in decoded_entries:
                decisions.check(decoded)
                self._check_outputs(decoded)
                self._report.entries += 1
            if counted.block.next_offset != decisions.next_offset:
                raise Incomplete(f"{self._name}: offset {decisions.next_offset} of events is not accounted for")
            self._report.blocks += 1
            progress(len(decoded_entries))
        # 4. No checkpoint or output is left over, as one would be if the ledger's end had been cut off.
        size = reader.head.size
        if self._signed_roots:
            raise Incomplete(
                f"{self._name} of the ledger has {size} entries, and no block that ends at {max(self._signed_roots)} "
                "as a signed checkpoint does: a block is missing or changed"
            )
        for published in (self._verdicts, self._calls, self._artifacts):
            published.finish(size)
        # 5. Values are gone only from erased runs. A run may have been erased during the replay, so the reader goes on.
        for counted in reader.blocks():
            for leaf in counted.body.entries:
                decisions.note_erasure(decode_entry(leaf, None))
        decisions.finish()

    def _check_genesis(self) -> None:
        trust = self._partition_ref.trust
        first = self._log.run(at(self._log, "ledger", self._partition_ref.partition, 0))
        try:
            if first and first.value == trust.genesis:
                return trust.check_genesis(first.seal)
        except BadSeal:
            pass
        raise LedgerDamaged(f"{self._name} does not start with this deployment's genesis record")

    def _check_head(self) -> None:
        head = self._reader.head
        if roots := self._signed_roots.pop(head.size, None):
            if roots != {head.root}:
                raise LedgerDamaged(f"{self._name} differs from the checkpoint of its {head.size} entries")
            self._report.checkpoints += 1

    def _decode(self, counted: CountedBlock) -> list[DecodedEntry]:
        """The block's format is one that this version reads, so an entry that it cannot read is damage."""
        try:
            return self._log.run(self._reader.decoded_entries(counted))
        except LaterVersion:
            raise
        except UsageError as error:
            raise LedgerDamaged(f"{self._name}, block {counted.block.index} has an unreadable entry") from error

    def _check_outputs(self, decoded: DecodedEntry) -> None:
        verdict = answer(self._partition_ref.trust.deployment, self._partition_ref.partition, decoded)
        self._check_output(self._verdicts, verdict, decoded)
        call = self._decisions.run_processor(CORRELATOR, self._correlation, decoded)
        artifact = self._artifact_checker.rebuild(decoded)
        if call:
            self._check_output(self._calls, call, decoded)
        if artifact:
            self._check_output(self._artifacts, artifact, decoded)

    def _check_output(self, published: PublishedOutputs, rebuilt: Output, decoded: DecodedEntry) -> None:
        """Compare a rebuilt output with the one that was published under its number, and with any repeats of that."""
        value, run, skip_reason = encode(rebuilt), (decoded.scope, decoded.run), self._decisions.unverifiable
        try:
            found = published.pop(rebuilt, value, isinstance(rebuilt, Call) and skip_reason == "erased")
        except Incomplete as gap:
            if not isinstance(rebuilt, Call):
                raise Incomplete(f"{self._name}: {gap}") from None
            self._decisions.require_erasure(run, str(gap))  # an erasure deletes the run's records from `calls`
            published.counts.not_rebuilt += 1
            found = None
        if found:
            output, stored = found
            if isinstance(rebuilt, AssuranceArtifact):
                self._artifact_checker.compare(stored, rebuilt, decoded, skip_reason, published.name(output))
            elif stored == value:
                published.counts.same += 1
            elif without_words(output) == without_words(rebuilt):
                published.counts.reworded += 1
            else:
                self._explain_difference(published.name(output), output, rebuilt, run)
                published.counts.not_rebuilt += 1
        if skip_reason and published is not self._verdicts:
            published.allow_variants()
        published.check_repeats()

    def _explain_difference(self, name: str, found: Output, rebuilt: Output, run: RunKey) -> None:
        """Raise Difference unless the output is a call, and its run's erasure could be the cause."""
        difference = f"{name}: {describe_difference(found, rebuilt)}"
        if not (
            isinstance(found, Call) and isinstance(rebuilt, Call) and without_values(found) == without_values(rebuilt)
        ):
            raise Difference(difference)
        self._decisions.require_erasure(run, difference.removeprefix(f"{self._name}, "))
