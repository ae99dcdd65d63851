"""Reads the outputs that were published to `verdicts`, `calls` or `artifacts`, for a replay or an export.

Outputs are functions of the ledger and are numbered without gaps. An honest topic may still lack its oldest records,
which expired, and its newest, which are not published yet. It may also repeat a record after a restart, and hold noise
that no gate sealed.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import takewhile

from callgate.ledger.publisher import unseal
from callgate.log.protocol import RETENTION_DAYS, Log, Record, scan
from callgate.proof.outputs import Output, OutputTopic
from callgate.proof.seals import BadSeal
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.verify.decisions import Difference, Incomplete
from callgate.verify.outputs import OutputCounts, without_words

_DIGEST_SIZE = 8
_ANY = bytes(_DIGEST_SIZE)  # stands for an output whose repeats may differ


def sealed_outputs(log: Log, partition_ref: PartitionRef, topic: OutputTopic) -> Iterator[tuple[Output, Record]]:
    """Yield each record of the topic that a gate sealed, with its decoded output."""
    records = scan(log, topic.topic, partition_ref.partition)
    return ((output, record) for record in records if (output := unseal(partition_ref, topic, record)))


def _digest(output: Output, value: bytes) -> bytes:
    """Two versions may both have published an output, each in its own words."""
    wordless = without_words(output)
    return sha256(value if wordless is output else encode(wordless)).digest()[:_DIGEST_SIZE]


class PublishedOutputs:
    """Walks one topic in step with a replay, which calls `pop` and then `check_repeats` for each output that it
    rebuilds.

    Only the records that were there when this was created are read. A ledger that is read afterwards must therefore
    account for all of them.
    """

    def __init__(self, log: Log, partition_ref: PartitionRef, topic: OutputTopic, counts: OutputCounts) -> None:
        self._partition_ref, self._topic, self.counts = partition_ref, topic, counts
        end = self._end = log.run(log.end(topic.topic, partition_ref.partition))
        self._records = takewhile(lambda record: record.offset < end, scan(log, topic.topic, partition_ref.partition))
        self._digests = bytearray()  # a short digest of each output so far, by number, to check repeats against
        self._unsealed: Record | None = None  # the first record without a good seal since the last that had one
        self._first_offset = -1
        self._next = self._read()
        self._may_have_expired = topic.topic in RETENTION_DAYS and self._first_offset != 0

    def pop(self, output: Output, value: bytes, erased: bool) -> tuple[Output, bytes] | None:
        """Return the output and bytes that were published under this output's number, or None if they may be absent.

        `value` is the rebuilt output's encoding, and `erased` says that an erasure may have deleted the record. A gap
        raises Incomplete, after which the caller may still go on to the next output.
        """
        self._digests += _digest(output, value)
        found = self._next
        if found and found[0].sequence == output.sequence:
            self._may_have_expired = False
            self._next = self._read()
            return found
        if self._may_have_expired and erased:
            self.counts.not_rebuilt += 1
        elif self._may_have_expired and (found or output.sequence < self._end):
            self.counts.expired += 1
        elif found is None and not self._was_edited(value):
            self.counts.unpublished += 1
        else:
            raise Incomplete(f"record {output.sequence} of {self._topic.topic} is missing or changed")
        return None

    def allow_variants(self) -> None:
        """Let repeats of the last output differ, since it may have been published both before and after an erasure."""
        self._digests[-_DIGEST_SIZE:] = _ANY

    def check_repeats(self) -> None:
        """Pass over repeats of earlier outputs, and raise Difference if one is not the same as the rebuilt output."""
        while (found := self._next) and (at := found[0].sequence * _DIGEST_SIZE) < len(self._digests):
            if self._digests[at : at + _DIGEST_SIZE] not in (_ANY, _digest(*found)):
                raise Difference(f"{self.name(found[0])} was published twice, and differently")
            self._next = self._read()

    def finish(self, size: int) -> None:
        """Raise Incomplete if an output remains once all the ledger's `size` entries have been replayed."""
        if self._next:
            raise Incomplete(f"{self.name(self._next[0])} shows that the ledger went on after its {size} entries")

    def _read(self) -> tuple[Output, bytes] | None:
        for record in self._records:
            if self._first_offset < 0:
                self._first_offset = record.offset
            if output := unseal(self._partition_ref, self._topic, record):
                self._unsealed = None
                return output, record.value
            self._unsealed = self._unsealed or record
        return None

    def _was_edited(self, value: bytes) -> bool:
        """Whether the noise after the last good record has the missing output's value or seal, and so
        was that record.
        """
        record = self._unsealed
        if record is None:
            return False
        try:
            trust = self._partition_ref.trust
            return record.value == value or bool(trust.from_gate(self._topic.domain, value, record.seal))
        except BadSeal:
            return False

    def name(self, output: Output) -> str:
        return f"partition {self._partition_ref.partition}, record {output.sequence} of {self._topic.topic}"
