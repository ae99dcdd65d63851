"""Publishing a processor's outputs, in order and without a gap, whoever published the ones before.

Outputs have dense numbers. A publisher finds the highest number on its topic, and skips the outputs up to it. Two
writers can still publish the same output, so consumers drop a number that they have seen.
"""

from collections.abc import Sequence

from callgate.log.protocol import Log, Record
from callgate.log.search import newest
from callgate.proof.outputs import Output, OutputTopic
from callgate.proof.seals import BadSeal, Signer
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import Unreadable, encode
from callgate.records.routing import key_of_run


def unseal(partition_ref: PartitionRef, stream: OutputTopic, record: Record) -> Output | None:
    """Decode an output. Returns None unless one of this deployment's gates published it for this partition."""
    try:
        partition_ref.trust.from_gate(stream.domain, record.value, record.seal)
        output = stream.read(record.value)
    except (BadSeal, Unreadable):
        return None
    return (
        output
        if (output.deployment, output.partition) == (partition_ref.trust.deployment, partition_ref.partition)
        else None
    )


async def latest(
    log: Log, partition_ref: PartitionRef, stream: OutputTopic, floor: int = 0
) -> tuple[Output, Record] | None:
    """The output with the highest number near the topic's end. A paused writer's repeats may come after it."""

    def highest(records: list[Record]) -> tuple[Output, Record] | None:
        found = ((output, record) for record in records if (output := unseal(partition_ref, stream, record)))
        return max(found, key=lambda pair: pair[0].sequence, default=None)

    return await newest(log, stream.topic, partition_ref.partition, highest, floor)


class Publisher:
    """Seals and appends the outputs of one processor on one partition.

    Every writer publishes in order with one batch in flight, so a sealed number proves that all before it were
    published.
    """

    def __init__(self, log: Log, partition_ref: PartitionRef, stream: OutputTopic, signer: Signer) -> None:
        self._log, self._partition_ref, self._stream, self._signer = log, partition_ref, stream, signer
        self._offset = 0
        self.next = 0  # the number of the first output that is not known to be published
        self.last = b""  # the stored bytes of the output before `next`, if another writer published it

    async def resume(self) -> None:
        """Move `next` past the outputs that any writer has published since the last look."""
        found = await latest(self._log, self._partition_ref, self._stream, self._offset)
        if found:
            output, record = found
            self._offset = record.offset + 1
            if output.sequence >= self.next:
                self.next, self.last = output.sequence + 1, record.value

    async def publish(self, outputs: Sequence[Output]) -> None:
        outputs = [output for output in outputs if output.sequence >= self.next]
        if not outputs:
            return
        values = [encode(output) for output in outputs]
        keys = [key_of_run(o.scope, o.run_id if isinstance(o, AssuranceArtifact) else o.run) for o in outputs]
        messages = list(zip(keys, values, self._signer.seal(self._stream.domain, values), strict=True))
        ack = await self._log.append(self._stream.topic, self._partition_ref.partition, messages)
        self._offset, self.next = ack.offset + 1, outputs[-1].sequence + 1
