"""A contract as it is written: AgentGuard's form, with `target`, `evidence` and `claims` added."""

# pydantic copies mutable defaults.
# ruff: noqa: RUF012

from typing import Annotated, Literal

from pydantic import Field

from callgate.policy.validation import Name, Names, Section, Text

Cel = Annotated[Text, Field(description="A CEL expression.")]


class ActionsSection(Section):
    """Exact names. An action that is in no list is denied."""

    allow: list[Name] = []
    approval_required: list[Name] = Field([], alias="approvalRequired")
    deny: list[Name] = []


class RetriesSection(Section):
    max_retries: Annotated[int, Field(ge=0, le=1000)] = Field(2, alias="maxRetries")


class RequirementsSection(Section):
    verification_required: bool = Field(True, alias="verificationRequired")
    required_actions: list[Name] = Field([], alias="requiredActions")
    required_evidence: list[Name] = Field([], alias="requiredEvidence")


class PairSection(Section):
    """`action` must have succeeded before `before` starts."""

    action: Name
    before: Name


class OrderingSection(Section):
    before: list[PairSection] = []


class EvidenceSection(Section):
    """A verified call of `action` for which `when` holds, and which started after those of `after` had finished."""

    action: Name
    when: Cel | None = None
    output: Cel | None = None
    after: list[Name] = []


class ClaimSection(Section):
    """Something that an agent may say, and what must be on record if it does."""

    patterns: Annotated[list[Text], Field(max_length=20)] = []
    action: Name = ""
    evidence: Name = ""


class ContractBody(Section):
    """What a run must do, and must not."""

    version: Literal[1] = 1
    name: Name
    description: Text = ""
    actions: ActionsSection | None = None
    limits: RetriesSection = Field({}, validate_default=True)
    requirements: RequirementsSection = Field({}, validate_default=True)
    ordering: OrderingSection = Field({}, validate_default=True)
    target: dict[Name, Cel] = {}
    evidence: Annotated[dict[Name, EvidenceSection], Field(max_length=100)] = {}
    claims: Annotated[dict[Name, ClaimSection], Field(max_length=100)] = {}


class ContractFile(ContractBody):
    version: Literal[1]


class BindingSection(Section):
    """Binds a contract, given inline or as a file beside the policy, to the runs of these roles and purposes."""

    file: Text = ""
    contract: ContractBody | None = None
    roles: Names = []
    purposes: Names = []
    by: Name = ""
    names: dict[Name, Name] = {}
