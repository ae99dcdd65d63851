"""Erases a finished run's values. Its entries stay, so the history still verifies and limits stay counted.

An erasure is first recorded in the ledger, and then the run's data keys are deleted, which makes the values beside its
entries unreadable. The topics `events` and `calls` hold values in the clear. SQLite deletes those at once, while on
Kafka they stay until they expire, and readers of `calls` must hide them.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from callgate.audit.history import History
from callgate.audit.index import RunRow
from callgate.client.connection import Connection
from callgate.client.credentials import read_credentials
from callgate.client.state_directory import StateDirectory
from callgate.errors import UsageError
from callgate.ledger.keyring import run_of_key
from callgate.ledger.publisher import latest
from callgate.log.protocol import RETENTION_DAYS, Record, scan
from callgate.log.sqlite.log import SqliteLog
from callgate.proof.outputs import CALLS
from callgate.records.calls import Call
from callgate.records.codec import Unreadable, decode, encode
from callgate.records.entries import read_cause
from callgate.records.events import Erasure, Submission
from callgate.records.routing import key_of_run
from callgate.records.times import DAY


class ErasureReport(Struct):
    scope: str
    runs: list[str]  # children first
    keys: int  # deleted now; none if it was done before
    lingering: dict[str, int]  # by topic: about when the broker will have dropped what it still holds


def erase(history: History, run: str, scope: str = "") -> ErasureReport:
    """Erase a run and its descendants. The index must be up to date. If it fails half-way, running it
    again finishes.
    """
    connection = history.connection
    if not connection.credentials.certificate:
        raise UsageError(f"this takes an admin's credentials, and these are {connection.credentials.principal}'s")
    scope, family, unrecorded = _find(history, run, scope)
    log, partition, signer = connection.log, connection.partition(scope), connection.credentials.signer()
    names, deleted = {key_of_run(scope, each): each for each in family}, 0
    # A key is listed before the Erasure and deleted after it. So none is gone without a record, and no gate goes on
    # using one. A key that a late event made in between is found by the next round.
    while (keys := _live_keys(connection, partition, names)) or unrecorded:
        due = unrecorded | {names[run_of_key(key)] for key in keys}
        for each in filter(due.__contains__, family):
            connection.command(signer, Erasure(scope=scope, run=each))
        # Each processor, on seeing the Erasure, writes over both of its snapshots and their keys.
        connection.transport.refresh()
        if keys:
            log.run(log.append("keys", partition, [(key, b"", b"") for key in keys]))
        unrecorded, deleted = set(), deleted + len(keys)
    if not isinstance(log, SqliteLog):
        return ErasureReport(scope, family, deleted, _lingering(connection.transport.now()))
    _clear_events(connection, log, names)
    _clear_calls(connection, log, names)
    log.scrub()
    return ErasureReport(scope, family, deleted, {})


def _find(history: History, run: str, scope: str) -> tuple[str, list[str], set[str]]:
    """Return the run's scope, its family with children first, and those of them that have no Erasure on record."""
    (condition, value), index = history.within(scope), history.index
    if run and not index.select(RunRow, f"id = ? AND {condition}", run, value):
        # A start that was refused makes no run, but its request is on record.
        found = index.query(f"SELECT DISTINCT scope FROM entries WHERE run = ? AND {condition}", run, value)
        if len(found) == 1:
            return found[0][0], [run], set()
    rows = [history.find_run(run, scope)]
    for row in rows:
        rows += index.select(RunRow, "parent = ? AND scope = ? AND sequence > ?", row.id, row.scope, row.sequence)
        if not row.ended:
            raise UsageError(f"run {row.id} is still open: erase it once it has ended, or been closed as idle")
    return rows[0].scope, [row.id for row in reversed(rows)], {row.id for row in rows if not row.erased}


def _live_keys(connection: Connection, partition: int, runs: Collection[bytes]) -> list[bytes]:
    records = scan(connection.log, "keys", partition)
    live = {record.key: bool(record.value) for record in records if run_of_key(record.key) in runs}
    return [key for key, is_live in live.items() if is_live]


def _clear_events(connection: Connection, log: SqliteLog, runs: Collection[bytes]) -> None:
    """Our own clients store no payload on `events`, but others may. Only what has been decided is deleted."""
    decided = log.run(log.end("events", 0))
    connection.transport.refresh()
    if keys := {record.key for record in scan(log, "events", 0) if _run_with_payload(record) in runs}:
        log.forget("events", 0, *keys, before=decided)


def _run_with_payload(record: Record) -> bytes:
    try:
        submission = decode(record.value, Submission)
        event = read_cause(submission.event) if submission.payload else None
    except Unreadable:
        return b""
    return key_of_run(getattr(event, "scope", ""), getattr(event, "run", ""))


def _clear_calls(connection: Connection, log: SqliteLog, runs: Collection[bytes]) -> None:
    with log.transaction():
        last = log.run(latest(log, connection.partition_ref(0), CALLS))
        end = log.run(log.end("calls", 0))
        # The highest number must stay. A process that is behind would take its absence as a reason to publish the
        # run's calls again, with the values that it still has the key for.
        if last and isinstance(last[0], Call) and last[1].key in runs:
            value, gate = (
                encode(without_values(last[0])),
                read_credentials(StateDirectory(log.path.parent).gate).signer(),
            )
            log.run(log.append("calls", 0, [(last[1].key, value, gate.seal("call", [value])[0])]))
    log.forget("calls", 0, *runs, before=end)


def _lingering(now: int) -> dict[str, int]:
    from callgate.log.kafka.topics import COMPACTION_LAG_DAYS

    # Kafka deletes whole segments, and closes one each day.
    days = {"events": RETENTION_DAYS["events"] + 1, "calls": RETENTION_DAYS["calls"] + 1, "keys": COMPACTION_LAG_DAYS}
    return {topic: now + count * DAY for topic, count in days.items()}


def without_values(call: Call) -> Call:
    """Return the call without the values that an erasure hides, which is how the correlator makes it afterwards."""
    votes = [replace(vote, note="") for vote in call.votes]
    return replace(call, args=b"", result=b"", resource="", reasons=[], votes=votes)
