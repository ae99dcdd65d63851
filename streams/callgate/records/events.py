"""The events that clients sign, and the few that the gate makes for itself.

Every field here is public and is kept for ever. Values belong in the payload, of which an event holds only a
salted digest. Times are microseconds since the epoch, and durations are microseconds.
"""

import re
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Struct

from callgate.records.times import SECOND

KeyKind = Literal["agent", "approver", "executor", "source"]
ResultStatus = Literal["succeeded", "failed", "not_started", "unknown"]
Settlement = Literal["succeeded", "failed"]

Oversize = Annotated[int, "0, or the size of a payload that was too large to send."]
Nonce = Annotated[bytes, "16 to 32 random bytes that the claimant keeps in memory and never uses again."]
Tools = Annotated[list[str], "The tools that are passed on. Empty: all that the giver has."]
Resources = Annotated[list[str], "The resources, or patterns of them, that are passed on. Empty: all."]


def payload_digest(salt: bytes, payload: bytes) -> bytes:
    return sha256(salt + payload).digest() if payload else b""


class Submission(Struct, gc=False):
    """The value of a record on `events`. The record's seal covers `event` alone."""

    event: Annotated[bytes, "One event in single-object encoding."]
    salt: Annotated[bytes, "32 random bytes, or empty where there is no payload."]
    payload: Annotated[bytes, "JSON, or empty."]


class Event(Struct, kw_only=True, gc=False):
    deployment: Annotated[bytes, "SHA-256 of the genesis record."] = b""
    scope: Annotated[str, "The tenant or team. It decides the partition."] = ""
    id: Annotated[str, "Random. The verdict names it."] = ""
    time: Annotated[int, "When it was signed. It counts only within 30 seconds of the gate's time."] = 0
    digest: Annotated[bytes, "SHA-256 of the salt and then the payload, or empty where there is no payload."] = b""


class RunEvent(Event, kw_only=True):
    run: str


class CallEvent(RunEvent, kw_only=True):
    call: Annotated[str, "Unique within its run."]


class Control(Event, kw_only=True):
    partition: Annotated[int, "Where the scope is empty, the partition that this copy is for. Otherwise -1."] = -1


class RunStart(RunEvent, kw_only=True):
    """Starts or rejoins a run. Optional payload: {"request": text, "target": text}."""

    purpose: str = ""
    on_behalf_of: Annotated[str, "A user who has delegated to the signer."] = ""
    read_only: bool = False
    parent: Annotated[str, "For a child run: the signer's run that it is delegated from."] = ""
    delegate: Annotated[str, "For a child run: the principal that acts in it."] = ""
    tools: Tools = []
    resources: Resources = []
    ttl: Annotated[int, "How long its rights last. 0: as long as its parent's."] = 0


class RunEnd(RunEvent, kw_only=True):
    """Ends a run, unless it has held calls. Optional payload: {"claims": [...], "text": text}."""


class Intent(CallEvent, kw_only=True):
    """Asks whether a call may run, or resumes a held one. Payload: the arguments, as a JSON object."""

    tool: str
    nonce: Annotated[bytes, "Empty to only ask. Otherwise this is also the call's Execution."] = b""
    oversize: Oversize = 0
    trace: Annotated[str, "A W3C traceparent, or empty."] = ""


class Execution(CallEvent, kw_only=True):
    """Claims a call that was allowed or approved. Payload: the intent's, byte for byte."""

    tool: str
    nonce: Nonce


class Result(CallEvent, kw_only=True):
    """What came of a claim. Payload: the result or the error, or {"sha256": hex} of one that is too large."""

    nonce: Annotated[bytes, "The claim's nonce."]
    status: ResultStatus
    elapsed: Annotated[int, "How long the tool took."] = 0
    cost: Annotated[str, "What it cost, as a decimal number, or empty."] = ""
    oversize: Oversize = 0


class Approval(CallEvent, kw_only=True):
    """Answers one hold. Optional payload: {"note": text}."""

    hold: Annotated[int, "The sequence number of the entry that held the call."]
    approve: bool


class Cancel(CallEvent, kw_only=True):
    """Withdraws a call that has not been claimed."""


class Resolution(CallEvent, kw_only=True):
    """An admin settles an unknown outcome. Optional payload: {"note": text}."""

    outcome: Settlement


class Effect(CallEvent, kw_only=True):
    """A target system reports an effect, under the ids that it was given, if any. Optional payload: any JSON."""

    tool: str


class Fact(RunEvent, kw_only=True):
    """A trusted principal gives a fact, to the scope if `run` is empty. Payload: {"key": text, "value": any}."""

    name: Annotated[str, "The fact set."]
    ttl: Annotated[int, "0: no expiry."] = 0


class Delegation(Event, kw_only=True):
    """The signer lets a principal start runs on their behalf. It replaces their earlier one to that principal."""

    delegate: str
    tools: Tools = []
    resources: Resources = []
    ttl: int


class Revocation(RunEvent, kw_only=True):
    """Takes back a run with its descendants or, if `run` is empty, a user's delegation with the runs that use it."""

    user: str = ""
    delegate: str = ""


class Erasure(RunEvent, kw_only=True):
    """An admin records that a finished run's data keys are about to be deleted."""


class PolicyChange(Control, kw_only=True):
    """Payload: {"text": YAML, "file": name, "files": {name: text}, "protect": [path]}."""

    replaces: Annotated[int, "How many policies this scope has had."]


class Freeze(Control, kw_only=True):
    """Stops or resumes the calls of a principal, of a tool, of both together or, with neither, of the scope."""

    principal: str = ""
    tool: str = ""
    frozen: bool
    replaces: Annotated[int, "To unfreeze: how many Freeze events this scope has accepted."] = 0


class KeyChange(Control, kw_only=True):
    """Registers or revokes a public key. A revoked key never comes back."""

    key: bytes
    principal: str = ""
    kinds: list[KeyKind] = []
    custodian: Annotated[str, "Who holds the key and signs for the principal, if they do not themselves."] = ""
    revoked: bool = False


class Deadline(Struct, gc=False):
    """Made by the gate: the time of a call has come or, if `call` is empty, that of a run."""

    scope: str
    run: str
    call: str


class Unusable(Struct, gc=False):
    """Made by the gate: it stands for a record that is unsigned, forged or unreadable."""

    digest: Annotated[bytes, "SHA-256 of the record's value."]
    size: int


class Gap(Struct, gc=False):
    """Made by the gate: this many offsets of `events`, from the entry's on, held no record when it read them."""

    count: int


class ClockStep(Struct, gc=False):
    """Made by the gate: its clock was set back, or came back to a time that it had left. The entry has the new time."""

    previous: Annotated[int, "The time of the entry before."]


class Balance(Struct, gc=False):
    """What one earlier call counts towards a new limit."""

    scope: str
    sequence: Annotated[int, "The entry that allowed the call."]
    until: int
    key: str
    amount: str


class Opening(Struct):
    """Made by the gate: part of the history that a new limit starts with."""

    scope: Annotated[str, "The scope whose policy has the limit."]
    meter: str
    balances: list[Balance]
    last: bool


CONTROLS = (PolicyChange, Freeze, KeyChange)
SIGNED: tuple[type[Event], ...] = (
    *(RunStart, RunEnd, Intent, Execution, Result, Approval, Cancel, Resolution, Effect),
    *(Fact, Delegation, Revocation, Erasure, *CONTROLS),
)
CLAIMS = (Intent, Execution)  # the events that can be granted
OWN = (Deadline, Unusable, Gap, Opening, ClockStep)

Cause = Event | Deadline | Unusable | Gap | Opening | ClockStep


# An event counts only this close to the gate's time, so its id need not be remembered for longer.
FRESHNESS = 30 * SECOND


MAX_EVENT = 16 * 1024


COST = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")
