"""For clients that hold their own key: their events go in as they sealed them, and sealed records come out."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec import DecodeError, msgpack
from starlette.concurrency import run_in_threadpool

from callgate.client.connection import Connection
from callgate.client.modes import AWAITING
from callgate.client.remote import LONGEST_WAIT, Sealed
from callgate.client.transport import Relayed
from callgate.errors import LogUnavailable
from callgate.log.protocol import Record, Topic, scan
from callgate.processors.fold import VERDICTS, key_of_run
from callgate.processors.gate.arrivals import MAX_EVENT, arrive
from callgate.proof import seals
from callgate.records import events
from callgate.records.codec import Unreadable, decode
from callgate.records.payload import MAX_PAYLOAD
from callgate.records.verdicts import Answer
from callgate.web.access import Caller, InScope, KeyHolder
from callgate.web.agents import leaves
from callgate.web.models import MAX_NUMBER, Name
from callgate.web.problems import Problem
from callgate.worker.outlet import unseal

router = APIRouter(prefix="/relay", include_in_schema=False)

# Who may read their own scope's part of a topic. The other topics mix scopes, and are for an admin of them all.
_READERS: dict[Topic, tuple[str, ...]] = {
    "verdicts": ("agent", "approver", "executor", "source", "admin"),
    "calls": ("approver", "executor", "admin"),
    "artifacts": ("approver", "admin"),
}


@router.post("/events")
async def relay(caller: KeyHolder, request: Request) -> Response:
    connection, letter = caller.live.connection, _opened(caller, await request.body())
    log = connection.log
    start = await run_in_threadpool(lambda: log.run(log.end("verdicts", letter.partition)))
    try:
        answer = await AWAITING.ask(connection.transport, letter, connection.timeout)
    except TimeoutError:
        raise Problem(504, "unanswered", "no gate answered: check that `callgate worker` is running") from None
    sealed = await run_in_threadpool(_as_published, connection, answer, start)
    if answer.decision == "BLOCK" and caller.reads and not isinstance(letter.event, events.Intent | events.Result):
        sealed.reason = await run_in_threadpool(connection.reason, answer)
    return _packed(sealed)


@router.get("/watch")
async def watch(caller: KeyHolder, run: Name, call: Name, state: Name, scope: InScope = "") -> Response:
    return _packed(await leaves(caller.live, caller.acting_in(scope), run, call, state, LONGEST_WAIT))


@router.get("/log/{topic}/{partition}/end")
def end(caller: KeyHolder, topic: Topic, partition: int) -> Response:
    log = _allowed(caller, topic, partition).log
    return _packed(log.run(log.end(topic, partition)))


@router.get("/log/{topic}/{partition}")
async def read(
    caller: KeyHolder,
    topic: Topic,
    partition: int,
    offset: Annotated[int, Query(ge=0, le=MAX_NUMBER)],
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT)] = 0,
) -> Response:
    deadline, live = time.monotonic() + wait, caller.live
    while True:
        version = live.version
        records = await run_in_threadpool(_visible, caller, topic, partition, offset)
        if records or (left := deadline - time.monotonic()) <= 0 or live.stopping.is_set():
            return _packed(records)
        await live.changed(version, min(left, 0.1))  # on Kafka, `calls` follows the ledger by a moment


def _opened(caller: Caller, body: bytes) -> Relayed:
    """Only enough is checked to route it and to know its answer. Judging it is the gate's job."""
    try:
        sealed = msgpack.decode(body, type=Sealed)
        submission = decode(sealed.value, events.Submission)
        if len(submission.event) > MAX_EVENT or len(submission.payload) > MAX_PAYLOAD or len(submission.salt) > 32:
            raise Problem(413, "too-large", "body: an event may have 16 KiB, and its payload 8 MiB", "body")
        key, event = seals.key_of(sealed.seal), arrive(submission, sealed.seal).event
    except (DecodeError, RecursionError, UnicodeDecodeError, Unreadable, seals.BadSeal):
        raise Problem(422, "invalid", "body: it is not a sealed event", "body") from None
    if key != caller.key or caller.scope not in ("", event.scope):
        raise Problem(403, "forbidden", "body: the event is of another key or scope than the caller's", "body")
    everywhere = isinstance(event, events.Control) and not event.scope
    partition = getattr(event, "partition", -1) if everywhere else caller.live.connection.partition(event.scope)
    if partition not in caller.live.partitions:
        raise Problem(422, "invalid", "partition: there is no such partition", "partition")
    return Relayed(partition, event, submission, sealed.seal)


def _as_published(connection: Connection, answer: Answer, start: int) -> Sealed:
    key, place = key_of_run(answer.scope, answer.run), connection.place(answer.partition)
    for record in scan(connection.log, "verdicts", answer.partition, start):
        if record.key == key and answer.event.encode() in record.value and unseal(place, VERDICTS, record) == answer:
            return Sealed(record.value, record.seal)
    raise LogUnavailable("the verdict is not in the log")


def _allowed(caller: Caller, topic: Topic, partition: int) -> Connection:
    caller.need(*_READERS.get(topic, ["admin"]))
    connection = caller.live.connection
    if (caller.scope and topic not in _READERS) or partition not in connection.partitions(caller.scope):
        raise Problem(403, "forbidden", f"these credentials may not read partition {partition} of {topic}", "topic")
    return connection


def _visible(caller: Caller, topic: Topic, partition: int, offset: int) -> list[Record]:
    connection = _allowed(caller, topic, partition)
    log, prefix = connection.log, key_of_run(caller.scope, "") if caller.scope else b""
    if offset >= log.run(log.end(topic, partition)) and topic != "verdicts":
        caller.live.refresh()
    records = log.run(log.read(topic, partition, offset))
    shown = [record for record in records if record.key.startswith(prefix)]
    if topic == "calls" and shown:  # Kafka keeps an erased run's records until they expire
        keyring = caller.live.history.keyring(partition)
        shown = [record for record in shown if not keyring.was_erased(record.key)]
    # An empty record stands for those that were left out, so that the reader moves past them.
    return shown if shown[-1:] == records[-1:] else [*shown, Record(records[-1].offset, b"", b"", b"")]


def _packed(value: object) -> Response:
    return Response(msgpack.encode(value), media_type="application/msgpack")
