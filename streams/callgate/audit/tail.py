"""Reads the last records of a topic as plain JSON values, for `callgate tail`."""

import time
from collections.abc import Iterator
from typing import Any

from callgate.audit.erase import without_values
from callgate.audit.json_views import plain, plain_entry
from callgate.client.connection import Connection
from callgate.errors import UsageError
from callgate.ledger.keyring import Keyring
from callgate.ledger.publisher import unseal
from callgate.ledger.reader import CHECKPOINT_KEY
from callgate.log.protocol import Record, Topic, scan
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS
from callgate.proof.seals import BadSeal
from callgate.records.calls import Call
from callgate.records.codec import Unreadable, decode
from callgate.records.entries import decode_entry, read_cause
from callgate.records.events import Submission
from callgate.records.ledger import Block, BlockBody, Checkpoint

_OUTPUT_TOPICS = {each.topic: each for each in (VERDICTS, CALLS, ARTIFACTS)}


def tail(connection: Connection, topic: Topic, scope: str, count: int, follow: bool) -> Iterator[dict[str, Any]]:
    """Yield what is in the topic, including repeats and blocks that lost a race. Only `replay` judges the ledger."""
    log = connection.log
    connection.transport.refresh()
    offsets = {each: max(log.run(log.end(topic, each)) - count, 0) for each in connection.partitions(scope)}
    keyrings = {partition: Keyring(log, partition) for partition in offsets}
    while True:
        for partition, keyring in keyrings.items():
            if topic in ("ledger", "calls"):
                _learn_erasures(connection, keyring, needed=topic == "ledger")
            for record in scan(log, topic, partition, offsets[partition]):
                offsets[partition] = record.offset + 1
                for of, shown in _read(connection, topic, partition, record, keyring):
                    if not scope or of in ("", scope):
                        yield {"partition": partition, "offset": record.offset, **shown}
        if not follow:
            return
        time.sleep(0.1)
        connection.transport.refresh()


def _learn_erasures(connection: Connection, keyring: Keyring, needed: bool) -> None:
    try:
        connection.log.run(keyring.honour_deletions())
    except UsageError:  # an approver may read `calls` but not `keys`
        if needed:
            raise


def _read(
    connection: Connection, topic: Topic, partition: int, record: Record, keyring: Keyring
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each item of a record, with its scope."""
    trust = connection.trust
    try:
        if topic == "events":
            # A payload here has not been masked yet, so it is left out.
            event = read_cause(decode(record.value, Submission).event)
            yield getattr(event, "scope", ""), {"kind": type(event).__name__, **plain(event)}
        elif topic == "checkpoints":
            if record.key == CHECKPOINT_KEY and trust.from_gate("checkpoint", record.value, record.seal):
                yield "", plain(decode(record.value, Checkpoint))
        elif topic == "ledger":
            if record.value != trust.genesis and trust.from_gate("block", record.value, record.seal):
                body = decode(decode(record.value, Block).body, BlockBody)
                for leaf, stored in zip(body.entries, body.private, strict=True):
                    decoded = decode_entry(leaf, connection.log.run(keyring.decrypt(stored)) if stored else None)
                    yield decoded.scope, plain_entry(decoded)
        elif output := unseal(connection.partition_ref(partition), _OUTPUT_TOPICS[topic], record):  # type: ignore[index]
            if isinstance(output, Call) and keyring.was_erased(record.key):  # Kafka keeps the record until it expires
                yield output.scope, {"kind": "Call", **plain(without_values(output)), "votes": [], "erased": True}
            else:
                yield output.scope, {"kind": type(output).__name__, **plain(output)}
        else:
            raise BadSeal("no gate sealed it")
    except (BadSeal, Unreadable) as fault:
        yield "", {"ignored": str(fault)}
