"""Publishing a processor's outputs, in order and without a gap, whoever published the ones before."""

from collections.abc import Sequence

from callgate.log.protocol import Log, Record
from callgate.log.search import newest
from callgate.processors.fold import Output, Place, Stream, key_of_run
from callgate.proof.seals import BadSeal, Signer
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import Unreadable, encode


def unseal(place: Place, stream: Stream, record: Record) -> Output | None:
    """None unless one of this deployment's gates published it for this partition."""
    try:
        place.trust.from_gate(stream.domain, record.value, record.seal)
        output = stream.read(record.value)
    except (BadSeal, Unreadable):
        return None
    return output if (output.deployment, output.partition) == (place.trust.deployment, place.partition) else None


async def latest(log: Log, place: Place, stream: Stream, floor: int = 0) -> tuple[Output, Record] | None:
    """The output with the highest number near the topic's end. A paused writer's repeats may come after it."""

    def highest(records: list[Record]) -> tuple[Output, Record] | None:
        found = ((output, record) for record in records if (output := unseal(place, stream, record)))
        return max(found, key=lambda pair: pair[0].sequence, default=None)

    return await newest(log, stream.topic, place.partition, highest, floor)


class Outlet:
    """Every writer publishes in order with one batch in flight, so a sealed number proves all before it."""

    def __init__(self, log: Log, place: Place, stream: Stream, signer: Signer) -> None:
        self._log, self._place, self._stream, self._signer = log, place, stream, signer
        self._offset = 0
        self.next = 0
        self.last = b""  # the stored bytes of the output before `next`, if another writer published it

    async def resume(self) -> None:
        found = await latest(self._log, self._place, self._stream, self._offset)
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
        ack = await self._log.append(self._stream.topic, self._place.partition, messages)
        self._offset, self.next = ack.offset + 1, outputs[-1].sequence + 1
