"""What assurance says of a finished run. In JSON and Avro the field names are camelCase."""

from typing import Annotated, Literal

from msgspec import Struct

Grade = Literal["PASS", "WARN", "FAIL"]
CheckStatus = Literal["PASS", "WARN", "FAIL", "NOT_CHECKED"]
RecoveryStatus = Literal["NOT_REQUIRED", "RECOVERED", "EXHAUSTED", "NOT_RECOVERED"]
RunStatus = Literal["COMPLETED", "RECOVERED", "FAILED", "EXHAUSTED", "BLOCKED"]


class Finding(Struct, frozen=True):
    """One thing that a check found. It cites entries and never quotes their values."""

    code: str
    status: Grade
    message: str
    entries: list[int]


class Check(Struct, frozen=True):
    """One of an artifact's checks. One that was not made is NOT_CHECKED."""

    status: CheckStatus
    summary: str
    details: list[Finding] = []


class Recovery(Struct, frozen=True, rename="camel"):
    """Whether failed calls were made good within the contract's bound."""

    status: RecoveryStatus
    attempts: Annotated[int, "At the call that was tried most often."]
    retries: int
    max_retries: Annotated[int | None, "Null where no contract sets a bound."]


class Action(Struct, frozen=True):
    """One call of the run, without its values."""

    call: str
    tool: str
    state: str
    executions: Annotated[int, "How many times the tool was started."]
    approvers: list[str]
    entries: list[int]


class AssuranceArtifact(Struct, kw_only=True, rename="camel"):
    """The value of a record on `artifacts`."""

    version: int = 1
    deployment: bytes
    partition: int
    sequence: Annotated[int, "Dense within the partition."]
    previous: Annotated[bytes, "SHA-256 of the encoded artifact before this one. Empty for the first."]
    supersedes: Annotated[int | None, "The earlier artifact of this run, which late evidence replaces."]
    entry: Annotated[int, "The ledger entry that it was made at."]
    scope: str
    run_id: str
    incident_id: Annotated[
        str | None, "The target of a recorded run. A stored artifact has none, or erasure would miss it."
    ]
    principal: str
    contract: str
    enforcement: Annotated[str, "'enforced', or how it was not."]
    status: RunStatus
    verdict: Grade
    policy: Check
    execution: Check
    recovery: Recovery
    evidence: Check
    contract_verification: Check
    actions: list[Action]
    omitted_actions: Annotated[int, "How many more calls were judged than are listed."]
    summary: str
    failure_reasons: list[str]
    generated_at: Annotated[str, "That entry's time, in RFC 3339."]
