"""The route with which a client that holds its own key sends sealed events, unchanged, and gets sealed verdicts."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import DecodeError, Meta, msgpack
from starlette.concurrency import run_in_threadpool

from callgate.client.connection import Connection
from callgate.client.modes import AWAITING
from callgate.client.transport.envelope import Envelope
from callgate.client.transport.http import MAX_BATCH, Reply
from callgate.errors import CallgateError
from callgate.log.protocol import scan
from callgate.processors.gate.admission import SignedEvent, UnusableRecord, open_records
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.events import MAX_EVENT
from callgate.records.payload import MAX_PAYLOAD
from callgate.records.reasons import Reason
from callgate.records.verdicts import Answer
from callgate.web.access import ApiCaller, signing_sender
from callgate.web.http_errors import HttpError

router = APIRouter(prefix="/relay", include_in_schema=False)

# A model may see the answers to these events, so their refusals carry no reason, whoever asks.
_OF_A_CALL = events.Intent, events.Execution, events.Result
_read_batch = msgpack.Decoder(Annotated[list[tuple[bytes, bytes]], Meta(min_length=1, max_length=MAX_BATCH)]).decode


@router.post("/events/{partition}")
async def relay(request: Request, partition: int) -> Response:
    """A reply for each event, in order. One that is refused does not hold up the rest."""
    caller = await signing_sender(request)
    connection = caller.watcher.connection
    if partition not in connection.partitions(caller.scope):
        raise HttpError(403, "forbidden", f"these credentials may not write to partition {partition}", "partition")
    try:
        batch = _read_batch(await request.body())
    except DecodeError:
        raise HttpError(422, "invalid", f"body: it must hold 1 to {MAX_BATCH} sealed events", "body") from None
    opened = [_opened(caller, partition, signed) for signed in open_records(batch)]
    answered = await _ask(connection, [each for each in opened if isinstance(each, Envelope)])
    if unsealed := {envelope: answer for envelope, answer in answered.items() if not envelope.published}:
        await run_in_threadpool(_find_seals, connection, partition, unsealed)
    replies = {
        envelope: Reply(envelope.published.value, envelope.published.seal)
        for envelope in answered
        if envelope.published
    }
    for envelope, reply in replies.items() if caller.reads else ():
        if answered[envelope].decision == "BLOCK" and not isinstance(envelope.event, _OF_A_CALL):
            reply.reason = await run_in_threadpool(_reason, caller, answered[envelope])
    return msgpack_response(
        [replies.get(each, Reply()) if isinstance(each, Envelope) else Reply(refusal=each) for each in opened]
    )


def msgpack_response(value: object) -> Response:
    return Response(msgpack.encode(value), media_type="application/msgpack")


def _opened(caller: ApiCaller, partition: int, signed: SignedEvent | UnusableRecord) -> Envelope | str:
    """Return the event's envelope, or the reason for refusing it.

    Only enough is checked to route the event and to recognize its answer. Deciding it is the gate's job.
    """
    if isinstance(signed, UnusableRecord):
        return f"it is not a sealed event of at most {MAX_EVENT // 1024} KiB"
    event, submission = signed.event, signed.submission
    if len(submission.payload) > MAX_PAYLOAD or len(submission.salt) > 32:
        return "a payload may have 8 MiB, and its salt 32 bytes"
    if key_of(signed.seal) != caller.key or caller.scope not in ("", event.scope):
        return "it is of another key or scope than the caller's"
    if partition != caller.watcher.connection.partition_for(event):
        return "it belongs in another partition"
    return Envelope.presealed(partition, event, submission, signed.seal)


async def _ask(connection: Connection, envelopes: list[Envelope]) -> dict[Envelope, Answer]:
    """Send the envelopes and return their answers. A failure is raised only if none was answered.

    The gate answers in order, so it is enough to wait for the last.
    """
    if not envelopes:
        return {}
    for envelope in envelopes:
        connection.transport.post(envelope)
    try:
        with suppress(TimeoutError, CallgateError):
            await AWAITING.wait(envelopes[-1].answer, connection.timeout)
    finally:
        done = [envelope for envelope in envelopes if not envelope.answer.cancel()]
    answered = {envelope: envelope.answer.result() for envelope in done if not envelope.answer.exception()}
    if done and not answered:
        done[0].answer.result()
    return answered


def _find_seals(connection: Connection, partition: int, answered: dict[Envelope, Answer]) -> None:
    """Find the published record of each answer, because an embedded gate returns answers without their seals.

    Each is at the offset of its number, or later by as many stray records as the topic has, so one read finds them.
    """
    wanted = {encode(answer): envelope for envelope, answer in answered.items()}
    for record in scan(connection.log, "verdicts", partition, min(each.sequence for each in answered.values())):
        if envelope := wanted.pop(record.value, None):
            envelope.published = record
        if not wanted:
            return


def _reason(caller: ApiCaller, answer: Answer) -> Reason:
    caller.confirm()
    return caller.watcher.connection.reason(answer)
