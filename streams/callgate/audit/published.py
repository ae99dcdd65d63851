"""Comparing a topic that is a function of the ledger with what a replay makes again."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import takewhile

from msgspec.structs import replace

from callgate.ledger.publisher import unseal
from callgate.log.protocol import RETENTION_DAYS, Log, Record, scan
from callgate.proof.outputs import Output, OutputTopic
from callgate.proof.seals import BadSeal
from callgate.proof.trust import PartitionRef
from callgate.records.calls import Call
from callgate.verify.decisions import Difference, Incomplete, differing
from callgate.verify.outputs import OutputCounts

_MARK = 8
_ANY = bytes(_MARK)


def without_values(call: Call) -> Call:
    """The call as the correlator makes it once its run is erased."""
    votes = [replace(vote, note="") for vote in call.votes]
    return replace(call, args=b"", result=b"", resource="", reasons=[], votes=votes)


def sealed_outputs(log: Log, partition_ref: PartitionRef, stream: OutputTopic) -> Iterator[tuple[Output, Record]]:
    records = scan(log, stream.topic, partition_ref.partition)
    return ((output, record) for record in records if (output := unseal(partition_ref, stream, record)))


class Published:
    """It reads only what was there when it was made, so a ledger that is read afterwards must cover all of it."""

    def __init__(self, log: Log, partition_ref: PartitionRef, stream: OutputTopic, counts: OutputCounts) -> None:
        self._partition_ref, self._stream, self.counts = partition_ref, stream, counts
        end = self._end = log.run(log.end(stream.topic, partition_ref.partition))
        self._records = takewhile(lambda record: record.offset < end, scan(log, stream.topic, partition_ref.partition))
        self._marks = bytearray()  # of each output so far, for its repeats
        self._unsealed: Record | None = None
        self._first = -1
        self._next = self._read()
        self._expiring = stream.topic in RETENTION_DAYS and self._first != 0

    def pop(self, output: Output, value: bytes, erased: bool) -> tuple[Output, bytes] | None:
        """What was published under this output's number. Raises Incomplete only once it is ready for the next."""
        self._marks += sha256(value).digest()[:_MARK]
        found = self._next
        if found and found[0].sequence == output.sequence:
            self._expiring = False
            self._next = self._read()
            return found
        if self._expiring and erased:
            self.counts.not_rebuilt += 1
        elif self._expiring and (found or output.sequence < self._end):
            self.counts.expired += 1
        elif found is None and not self._was_edited(value):
            self.counts.unpublished += 1
        else:
            raise Incomplete(f"record {output.sequence} of {self._stream.topic} is missing or changed")
        return None

    def allow_variants(self) -> None:
        """The last output may have been made both before and after an erasure."""
        self._marks[-_MARK:] = _ANY

    def mismatch(self, found: Output, rebuilt: Output) -> Difference:
        return Difference(f"{self._name(found)}: {differing(found, rebuilt)}")

    def check_repeats(self) -> None:
        while (found := self._next) and (at := found[0].sequence * _MARK) < len(self._marks):
            if self._marks[at : at + _MARK] not in (_ANY, sha256(found[1]).digest()[:_MARK]):
                raise Difference(f"{self._name(found[0])} was published twice, and differently")
            self._next = self._read()

    def finish(self, size: int) -> None:
        if self._next:
            raise Incomplete(f"{self._name(self._next[0])} shows that the ledger went on after its {size} entries")

    def _read(self) -> tuple[Output, bytes] | None:
        for record in self._records:
            if self._first < 0:
                self._first = record.offset
            if output := unseal(self._partition_ref, self._stream, record):
                self._unsealed = None
                return output, record.value
            self._unsealed = self._unsealed or record
        return None

    def _was_edited(self, value: bytes) -> bool:
        """Noise after the last good record is harmless, unless it is half of the record that should be there."""
        record = self._unsealed
        if record is None:
            return False
        try:
            trust = self._partition_ref.trust
            return record.value == value or bool(trust.from_gate(self._stream.domain, value, record.seal))
        except BadSeal:
            return False

    def _name(self, output: Output) -> str:
        return f"partition {self._partition_ref.partition}, record {output.sequence} of {self._stream.topic}"
