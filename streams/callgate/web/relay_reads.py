"""Routes with which a client that holds its own key reads sealed records and waits for a call to change."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from callgate.client.connection import Connection
from callgate.client.transport.http_log import LONGEST_WAIT
from callgate.log.protocol import Record, Topic
from callgate.records.routing import key_of_run
from callgate.web.access import ApiCaller, InScope, KeyHolder
from callgate.web.call_state import wait_for_change
from callgate.web.http_errors import HttpError
from callgate.web.models import MAX_NUMBER, Name
from callgate.web.relay_events import msgpack_response

router = APIRouter(prefix="/relay", include_in_schema=False)

# Who may read their own scope's part of a topic. The other topics mix scopes, and are for an admin of them all.
_READERS: dict[Topic, tuple[str, ...]] = {
    "verdicts": ("agent", "approver", "executor", "source", "admin"),
    "calls": ("approver", "executor", "admin"),
    "artifacts": ("approver", "admin"),
}


@router.get("/watch")
async def watch(caller: KeyHolder, run: Name, call: Name, state: Name, scope: InScope = "") -> Response:
    return msgpack_response(await wait_for_change(caller, scope, run, call, state, LONGEST_WAIT))


@router.get("/log/{topic}/{partition}/end")
def end(caller: KeyHolder, topic: Topic, partition: int) -> Response:
    log = _allowed(caller, topic, partition).log
    return msgpack_response(log.run(log.end(topic, partition)))


@router.get("/log/{topic}/{partition}")
async def read(
    caller: KeyHolder,
    topic: Topic,
    partition: int,
    offset: Annotated[int, Query(ge=0, le=MAX_NUMBER)],
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT)] = 0,
) -> Response:
    deadline, watcher = time.monotonic() + wait, caller.watcher
    while True:
        version = watcher.version
        records = await run_in_threadpool(_visible, caller, topic, partition, offset)
        if records or (left := deadline - time.monotonic()) <= 0 or watcher.stopping.is_set():
            return msgpack_response(records)
        await watcher.changed(version, min(left, 0.1))  # on Kafka, `calls` follows the ledger by a moment


def _allowed(caller: ApiCaller, topic: Topic, partition: int) -> Connection:
    caller.need(*_READERS.get(topic, ["admin"]))
    connection = caller.watcher.connection
    if (caller.scope and topic not in _READERS) or partition not in connection.partitions(caller.scope):
        raise HttpError(403, "forbidden", f"these credentials may not read partition {partition} of {topic}", "topic")
    return connection


def _visible(caller: ApiCaller, topic: Topic, partition: int, offset: int) -> list[Record]:
    connection = _allowed(caller, topic, partition)
    log, prefix = connection.log, key_of_run(caller.scope, "") if caller.scope else b""
    if offset >= log.run(log.end(topic, partition)) and topic != "verdicts":
        caller.watcher.refresh()
    records = log.run(log.read(topic, partition, offset))
    shown = [record for record in records if record.key.startswith(prefix)]
    if topic == "calls" and shown:  # Kafka keeps an erased run's records until they expire
        keyring = caller.watcher.history.keyring(partition)
        shown = [record for record in shown if not keyring.was_erased(record.key)]
    if shown:
        caller.confirm()  # a long poll may have outlived its credential
    # An empty record stands for those that were left out, so that the reader moves past them.
    return shown if shown[-1:] == records[-1:] else [*shown, Record(records[-1].offset, b"", b"", b"")]
