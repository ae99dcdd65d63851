"""The policy file as it is written. `schemas/policy.schema.json` is generated from this."""

# pydantic copies mutable defaults.
# ruff: noqa: RUF012

from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from callgate.policy.contract_file import BindingSection, Cel
from callgate.policy.validation import Amount, Anything, Duration, Moment, Name, Names, Section, Size, Text
from callgate.records.times import DAY, SECOND

ToolNames = Annotated[Names, Field(description="Tool names; * stands for any characters.")]
Format = Literal["json", "yaml"]


class RecordSection(Section):
    """Facts to take from a result."""

    key: Cel
    value: Cel = "true"
    each: Cel | None = None
    when: Cel | None = None
    scope: Literal["run", "scope"] = "run"
    ttl: Duration = 0
    parse: Format | None = None


class BoundsSection(Section):
    """A result beyond any of these is withheld."""

    size: Size | None = None
    time: Duration | None = None
    cost: Amount | None = None


class ToolSection(Section):
    """A tool that agents may be allowed to call."""

    effect: Literal["read", "write", "destructive"]
    description: Text = ""
    args: dict[str, Any] | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    returns: Anything = None
    result_schema: dict[str, Any] | None = None
    parse: Format | None = None
    resource: Cel | None = None
    target: Cel | None = None
    cost: Cel | None = None
    bounds: BoundsSection | None = None
    labels: list[Name] = []
    clears: list[Name] = []
    records: dict[Name, RecordSection] = {}
    spends: dict[Name, Cel] = {}
    executor: Name = ""
    timeout: Duration = 300 * SECOND
    reconcile: Duration = 0
    reporter: Name = ""
    large_results: bool = False
    pin: Text = ""


class RuleSection(Section):
    """Exactly one of allow, deny and approve."""

    name: Name = ""
    allow: ToolNames = []
    deny: ToolNames = []
    approve: ToolNames = []
    roles: Names = []
    resources: Annotated[list[Text], Field(min_length=1)] = []
    purposes: Names = []
    when: Cel | None = None
    by: Name = ""
    quorum: Annotated[int, Field(ge=1, le=100)] = 1
    within: Duration = DAY


class LimitSection(Section):
    """A count or a sum over a sliding window, shared by the whole scope."""

    name: Name = ""
    tools: ToolNames
    per: Cel | None = None
    sum: Cel | None = None
    when: Cel | None = None
    max: Amount
    window: Duration


class FactSection(Section):
    """A fact set that principals with these roles may write."""

    writers: Names = Field(alias="from")


class ExceptionSection(Section):
    """Exempts what matches every key from a built-in check."""

    check: Literal["credential", "private-url", "own-files"]
    tool: Name = ""
    argument: Text = ""
    result: bool = False
    host: Text = ""
    path: Text = ""
    kind: Text = ""
    digest: Text = ""


class ObserveSection(Section):
    """Until this date, these tools run whatever the verdict."""

    tools: ToolNames
    until: Moment


class RunsSection(Section):
    idle: Duration = DAY


class ApprovalsSection(Section):
    resume_within: Duration = 7 * DAY
    pending: Annotated[int, Field(ge=1, le=1_000_000)] = 100


class PolicyFile(Section):
    """A callgate policy."""

    version: Literal[1]
    name: Name
    expires: Moment | None = None
    principals: dict[Name, list[Name] | None] = {}
    aliases: dict[str, Text] = {}
    facts: dict[Name, FactSection] = {}
    tools: dict[Name, ToolSection] = {}
    rules: list[RuleSection] = []
    limits: list[LimitSection] = []
    exceptions: list[ExceptionSection] = []
    observe: ObserveSection | None = None
    runs: RunsSection = Field({}, validate_default=True)
    approvals: ApprovalsSection = Field({}, validate_default=True)
    grant_ttl: Duration = 60 * SECOND
    contracts: Annotated[list[BindingSection], Field(max_length=100)] = []


class _ForEditors(GenerateJsonSchema):
    """Leaves out defaults, which are held in microseconds and are not what a person would write."""

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        inner = schema["schema"]
        return self.generate_inner(inner["schema"] if inner["type"] == "nullable" else inner)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    return {"$schema": _ForEditors.schema_dialect, **PolicyFile.model_json_schema(schema_generator=_ForEditors)}
