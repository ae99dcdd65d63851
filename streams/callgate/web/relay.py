"""For clients that hold their own key: their events go in as they sealed them, and sealed verdicts come out."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import DecodeError, Meta, msgpack
from starlette.concurrency import run_in_threadpool

from callgate.client.connection import Connection
from callgate.client.modes import AWAITING
from callgate.client.remote import MAX_BATCH, Reply
from callgate.client.transport import Letter
from callgate.errors import CallgateError
from callgate.log.protocol import scan
from callgate.processors.gate.arrivals import MAX_EVENT, Arrival, Rejected, arrivals
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.ledger import Reason
from callgate.records.payload import MAX_PAYLOAD
from callgate.records.verdicts import Answer
from callgate.web.access import Caller, signing_sender
from callgate.web.problems import Problem

router = APIRouter(prefix="/relay", include_in_schema=False)

# What a model may come to see the answer to. Its refusal has no reason, whoever asks.
_OF_A_CALL = events.Intent, events.Execution, events.Result
_read_batch = msgpack.Decoder(Annotated[list[tuple[bytes, bytes]], Meta(min_length=1, max_length=MAX_BATCH)]).decode


@router.post("/events/{partition}")
async def relay(request: Request, partition: int) -> Response:
    """A reply for each event, in order. One that is refused does not hold up the rest."""
    caller = await signing_sender(request)
    connection = caller.live.connection
    if partition not in connection.partitions(caller.scope):
        raise Problem(403, "forbidden", f"these credentials may not write to partition {partition}", "partition")
    try:
        batch = _read_batch(await request.body())
    except DecodeError:
        raise Problem(422, "invalid", f"body: it must hold 1 to {MAX_BATCH} sealed events", "body") from None
    opened = [_opened(caller, partition, arrival) for arrival in arrivals(batch)]
    answered = await _ask(connection, [each for each in opened if isinstance(each, Letter)])
    if unsealed := {letter: answer for letter, answer in answered.items() if not letter.published}:
        await run_in_threadpool(_find_seals, connection, partition, unsealed)
    replies = {letter: Reply(letter.published.value, letter.published.seal) for letter in answered if letter.published}
    for letter, reply in replies.items() if caller.reads else ():
        if answered[letter].decision == "BLOCK" and not isinstance(letter.event, _OF_A_CALL):
            reply.reason = await run_in_threadpool(_reason, caller, answered[letter])
    return packed([replies.get(each, Reply()) if isinstance(each, Letter) else Reply(refusal=each) for each in opened])


def packed(value: object) -> Response:
    return Response(msgpack.encode(value), media_type="application/msgpack")


def _opened(caller: Caller, partition: int, arrival: Arrival | Rejected) -> Letter | str:
    """The letter, or why not. Only enough is checked to route it and to know its answer: judging is the gate's job."""
    if isinstance(arrival, Rejected):
        return f"it is not a sealed event of at most {MAX_EVENT // 1024} KiB"
    event, submission = arrival.event, arrival.submission
    if len(submission.payload) > MAX_PAYLOAD or len(submission.salt) > 32:
        return "a payload may have 8 MiB, and its salt 32 bytes"
    if key_of(arrival.seal) != caller.key or caller.scope not in ("", event.scope):
        return "it is of another key or scope than the caller's"
    if partition != caller.live.connection.partition_for(event):
        return "it belongs in another partition"
    return Letter.presealed(partition, event, submission, arrival.seal)


async def _ask(connection: Connection, letters: list[Letter]) -> dict[Letter, Answer]:
    """The gate answers in order, so only the last is waited for. A fault is raised if none was answered."""
    if not letters:
        return {}
    for letter in letters:
        connection.transport.post(letter)
    try:
        with suppress(TimeoutError, CallgateError):
            await AWAITING.wait(letters[-1].answer, connection.timeout)
    finally:
        done = [letter for letter in letters if not letter.answer.cancel()]
    answered = {letter: letter.answer.result() for letter in done if not letter.answer.exception()}
    if done and not answered:
        done[0].answer.result()
    return answered


def _find_seals(connection: Connection, partition: int, answered: dict[Letter, Answer]) -> None:
    """An embedded gate hands over answers without their seals.

    Each is at the offset of its number, or later by as many stray records as the topic has, so one read finds them.
    """
    wanted = {encode(answer): letter for letter, answer in answered.items()}
    for record in scan(connection.log, "verdicts", partition, min(each.sequence for each in answered.values())):
        if letter := wanted.pop(record.value, None):
            letter.published = record
        if not wanted:
            return


def _reason(caller: Caller, answer: Answer) -> Reason:
    caller.confirm()
    return caller.live.connection.reason(answer)
