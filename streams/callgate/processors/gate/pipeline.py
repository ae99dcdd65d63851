"""The steps by which records on `events` become entries of the ledger, in order.

Everything that acts as a gate runs `process`: a worker on Kafka, an embedded process, and the simulation that tests
policies. They differ only in where the records come from, and in what they do with the entries.
"""

from collections.abc import Iterator, Mapping, Sequence

from callgate.processors.gate import admission, clock
from callgate.processors.gate.decide import decide, decide_own
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import GateState
from callgate.proof.trust import PartitionRef
from callgate.records.entries import DecodedEntry
from callgate.records.events import Gap

# The offset, key, value and seal of a record on `events`.
InboundRecord = tuple[int, bytes, bytes, bytes]

# Each stage runs over this many records before the next stage does. Fewer would push its code out of the processor's
# caches, and more would push out their data.
BATCH = 128


class EventFault(Exception):
    """An event met a bug in the gate, which may have left the state half changed.

    The caller drops the state, builds it again from the ledger, and passes `id_hash` and `kind` in `faults`. The gate
    then refuses that event without reading it, and decides the others.
    """

    def __init__(self, id_hash: int, cause: Exception) -> None:
        super().__init__(id_hash)
        self.id_hash, self.kind = id_hash, type(cause).__name__


def process(
    partition_ref: PartitionRef,
    state: GateState,
    records: Sequence[InboundRecord],
    next_offset: int,
    clock_time: int,
    faults: Mapping[int, str],
) -> Iterator[DecodedEntry]:
    """Decide what is due, and then the records, which are the next on `events` from `next_offset` on.

    Each entry has been applied to the state by the time that it is yielded. The caller may store what it has so far,
    or evolve entries of its own, before it asks for the next.
    """
    # 1. The ledger's time follows the clock. If that has stepped, the step is recorded first.
    now, step = clock.follow(state, clock_time)
    if step:
        yield _applied(state, decide_own(state, step, now))

    # 2. No event is decided while a deadline is due, so nothing can be approved or claimed after it has expired.
    yield from _due(state, now)

    for start in range(0, len(records), BATCH):
        # 3. Each record is decoded, and its seal is verified.
        batch = records[start : start + BATCH]
        opened = admission.open_records([(value, seal) for _, _, value, seal in batch])
        admission.look_ahead(partition_ref, state, opened)

        for (offset, _, _, _), signed in zip(batch, opened, strict=True):
            # 4. Every offset is accounted for, so that a gate cannot leave out an event unseen.
            if offset > next_offset:
                yield _applied(state, decide_own(state, Gap(offset - next_offset), now, next_offset))
            next_offset = offset + 1

            # 5. The event is admitted and decided, and its entry changes the state.
            if faults and isinstance(signed, admission.SignedEvent):
                signed.earlier_fault = faults.get(signed.id_hash, "")
            try:
                decoded = _applied(state, decide(partition_ref, state, offset, signed, now))
            except Exception as error:
                if not isinstance(signed, admission.SignedEvent) or signed.earlier_fault:
                    raise
                raise EventFault(signed.id_hash, error) from error
            yield decoded

            # 6. An event can make deadlines due at once, as a revocation does.
            if state.timers.may_be_due(now):
                yield from _due(state, now)


def _due(state: GateState, now: int) -> Iterator[DecodedEntry]:
    while deadline := state.timers.next_due(now):
        yield _applied(state, decide_own(state, deadline, now))


def _applied(state: GateState, decoded: DecodedEntry) -> DecodedEntry:
    evolve(state, decoded)
    return decoded
