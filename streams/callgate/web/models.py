"""The request and response bodies of the JSON API. Times are RFC 3339.

The docstrings and descriptions of the models are published in schemas/openapi.json.
"""

from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Path
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from callgate.records.events import Settlement
from callgate.records.identifiers import MAX_NAME, is_name
from callgate.records.ledger import CallState, Decision

MAX_NUMBER = 2**53


def _name(text: str) -> str:
    if text and not is_name(text):
        raise ValueError(f"it must be at most {MAX_NAME} printable characters")
    return text


def _prose(text: object) -> object:
    """Replace each lone surrogate with U+FFFD, as the gate does. pydantic would refuse the text."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(text, str) else text


def _segment(text: str) -> str:
    return _name(unquote(text.removeprefix("="), errors="strict") or "\0")


Name = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_name)]
Id = Annotated[
    str, Path(description="Percent-encoded. A leading = is dropped, so =.. names the id .."), AfterValidator(_segment)
]
Absent = Annotated[None, Field(description="Always null: callgate does not see the agent's runtime.")]
Prose = Annotated[str, BeforeValidator(_prose)]
Note = Annotated[Prose, Field(max_length=2000)]


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    def __init_subclass__(cls, published_as: str = "") -> None:
        """`published_as` is the model's name in the OpenAPI document, which pydantic takes from the class."""
        super().__init_subclass__()
        if published_as:
            cls.__name__ = cls.__qualname__ = published_as


class Form(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)


class ErrorResponse(Model, published_as="Error"):
    error: str
    message: str = Field(description="For a call, this is safe to show a model.")
    field: str = ""
    run_id: str = ""
    call_id: str = ""


class StartForm(Form):
    id: Name = Field("", description="Rejoins the open run of this id, or starts it.")
    request: Prose = Field("", max_length=500_000, description="The user's own words.")
    target: Prose = Field("", max_length=4096)
    purpose: Name = ""
    on_behalf_of: Name = ""
    read_only: bool = False


class ApprovalForm(Form):
    hold: int = Field(ge=0, le=MAX_NUMBER, description="The `hold` of the call as the approver saw it.")
    approve: bool
    note: Note = ""


class ResolutionForm(Form):
    outcome: Settlement
    note: Note = ""


class FreezeForm(Form):
    frozen: bool
    principal: Name = ""
    tool: Name = ""


class RunState(Model):
    run_id: str
    open: bool


class CallStatus(Model, published_as="Standing"):
    """How a call stands. It gives no authority: only a Grant lets a tool run."""

    call_id: str
    state: CallState


class ClaimResponse(Model, published_as="Grant"):
    """Leave to run the tool once, on exactly the arguments that were sent."""

    call_id: str
    nonce: str
    start_within_ms: int = Field(description="Counted from when the claim was sent. Later, report not_started.")


class ResultResponse(Model, published_as="Reported"):
    result: Any = Field(description="What to show the model: the result, with any credential masked.")
    oversize: int = Field(0, description="The size of a result over 8 MiB, which is accepted and not sent back.")


class RunSummary(Model, published_as="Summary"):
    run_id: str
    scope: str
    principal: str
    on_behalf_of: str
    purpose: str
    parent: str
    started_at: str
    completed_at: str | None
    call_count: int
    event_count: int
    event_types: list[str] = Field(description="Each `type` that its events have, in order of first appearance.")
    final_status: Literal["done", "cancelled"] | None = Field(description="Whether its agent or the gate ended it.")
    status: str | None
    verdict: str | None
    artifact_available: bool
    connection_state: Literal["LIVE", "RUNNING", "VERIFYING", "VERIFIED", "WARN", "FAILED"] = Field(
        description="RUNNING while one of its tools is, and otherwise LIVE until it ends."
    )
    erased: bool
    prompt: str | None = Field(default=None, description="The run's request. Not in lists.")
    incident_id: str | None = Field(default=None, description="The run's target. Not in lists.")
    base_url: Absent = None
    model: Absent = None
    session_id: Absent = None


class EventData(Model):
    kind: str
    tool: str
    decision: Decision
    code: str


class RunEventView(Model, published_as="Event"):
    """One entry of the ledger, without its values."""

    id: int
    run_id: str
    source: str = Field(description="Who signed it, or empty for the gate.")
    type: str
    timestamp: str = Field(description="By its sender's clock.")
    received_at: str = Field(description="By the ledger's.")
    session_id: Absent = None
    correlation_id: str = Field(description="The call.")
    status: CallState
    data: EventData


class RunPage(Model, published_as="Runs"):
    runs: list[RunSummary]
    next: str | None = Field(description="The cursor of the next page. A page may be short and still have one.")


class RunStatus(Model):
    summary: RunSummary
    artifact: dict[str, Any] | None = Field(description="See schemas/assurance-artifact.avsc. Bytes are hex.")


class RunDetail(RunStatus):
    events: list[RunEventView]
    next: int | None = Field(description="The `after` of the next page of events.")


class CallSummary(Model):
    call_id: str
    run_id: str
    scope: str
    tool: str
    principal: str
    state: CallState
    code: str
    rules: list[str]
    requested_at: str
    deadline: str | None
    hold: int | None


class CallPage(Model, published_as="Calls"):
    calls: list[CallSummary]
    next: str | None


class ReasonView(Model, published_as="Reason"):
    code: str
    rule: str
    message: str
    exception: str


class RequiredApproval(Model, published_as="Need"):
    rule: str
    role: str
    quorum: int
    condition: str = Field(description="The rule's condition, while the same policy is in force.")


class VoteView(Model, published_as="Vote"):
    principal: str
    approve: bool
    note: str


class CallDetail(CallSummary):
    args: str | None = Field(description="The exact JSON text.")
    masked: bool
    result: str | None = Field(description="JSON text.")
    observed: str
    on_behalf_of: str
    erased: bool
    reasons: list[ReasonView]
    needs: list[RequiredApproval]
    votes: list[VoteView]
    prompt: str | None
    earlier: list[CallSummary] = Field(description="The ten calls of the run before this one.")
    earlier_count: int


class EntryDetail(Model, published_as="Evidence"):
    entry: dict[str, Any]
    payload: str | None = Field(description="JSON text.")
    reasons: list[ReasonView]
    erased: bool


class Count(Model):
    name: str
    count: int


class Period(Model):
    start: str
    allowed: int
    held: int
    blocked: int


class LimitUse(Model):
    scope: str
    name: str
    key: str = Field(description="A keyed digest of what the limit is counted per.")
    used: str
    maximum: str
    share: float
    run_id: str | None = Field(description="Where it was last charged.")
    call_id: str | None


class Overview(Model):
    periods: list[Period]
    rules: list[Count]
    refusals: list[Count]
    states: dict[str, int] = Field(description="How many calls are in each state now.")
    limits: list[LimitUse]


class PolicyVersionView(Model, published_as="PolicyVersion"):
    scope: str
    version: int
    digest: str
    applied_at: str
    admin: str
    file: str
    in_force: bool
    text: str
    diff: list[str] = Field(description="A unified diff from the version before, the files that it names included.")


class PolicyPage(Model, published_as="Policies"):
    policies: list[PolicyVersionView]
    next: int | None


class ActiveFreeze(Model, published_as="Freeze"):
    scope: str
    principal: str
    tool: str


class CallerIdentity(Model, published_as="Session"):
    principal: str
    scope: str
    kinds: list[str]


class ConsoleStatus(Model, published_as="Pulse"):
    """What every page of the console shows."""

    version: int = Field(description="It changes when anything that this caller can see has.")
    time: str
    held: int
    unknown: int
    freezes: list[ActiveFreeze]
    scopes: list[str]
    roles: dict[str, list[str]] = Field(description="The caller's, by scope.")
    indexing: bool = Field(description="Whether what is shown may be behind the ledger.")
