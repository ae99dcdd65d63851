"""What an auditor asks of a call: who approved it, under which policy, and how often it ran."""

from msgspec import Struct, json

from callgate.policy.rulings import PolicySource
from callgate.processors.gate.state import compiled
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.entries import DecodedEntry


class PolicyUsed(Struct):
    scope: str  # empty: the deployment's default
    version: int
    applied_by: str
    applied: int
    name: str  # empty without private parts
    digest: bytes = b""


class ReportedEntry(Struct):
    entry: int
    time: int
    kind: str
    by: str
    key: bytes
    decision: str
    state: str
    code: str
    payload: bytes
    not_decided_again: str


class ArtifactSummary(Struct):
    verdict: str = ""  # of the run's latest artifact, if it has one
    rebuilt: bool = False
    reasons: list[str] = []  # why it failed, which may be another call of the run


class CallReport(Struct):
    partition: int
    scope: str
    run: str
    call: str
    tool: str
    principal: str
    assurance: ArtifactSummary
    state: str = ""
    policy: PolicyUsed | None = None
    rules: list[str] = []
    approved_by: list[str] = []
    rejected_by: list[str] = []
    executions: int = 0  # grants, less those whose guard gave up before it started the tool
    args: bytes = b""
    steps: list[ReportedEntry] = []


class CallReports:
    """Gathers the calls that have this id, run or tool; with no name, every call."""

    def __init__(self, name: str = "") -> None:
        self.calls: dict[tuple[str, str, str], CallReport] = {}
        self.sources: dict[bytes, PolicySource] = {}  # of the policies that decided those calls, by digest
        self._name = name
        self._policies: dict[str, tuple[PolicyUsed, PolicySource | None]] = {}
        self._outcomes: dict[tuple[str, str], ArtifactSummary] = {}

    def take(
        self, partition: int, decoded: DecodedEntry, why_not: str, artifact: AssuranceArtifact | None, rebuilt: bool
    ) -> None:
        entry, event = decoded.entry, decoded.event
        payload = decoded.private.payload if decoded.private else b""
        if not entry.sequence:
            self._policies.clear()
        if artifact and (outcome := self._outcomes.get((artifact.scope, artifact.run_id))):
            outcome.verdict, outcome.rebuilt, outcome.reasons = artifact.verdict, rebuilt, artifact.failure_reasons
        if isinstance(event, events.PolicyChange) and entry.decision == "ALLOW":
            name = policy.name if (policy := compiled(payload)) else ""
            used = PolicyUsed(event.scope, event.replaces + 1, entry.principal, entry.time, name)
            self._policies[event.scope] = used, json.decode(payload, type=PolicySource) if policy else None
        # What an unknown signer says of a call is no part of it.
        call = entry.call or (getattr(event, "call", "") if entry.principal else "")
        if story := call and self._story(partition, decoded, call):
            what = (type(event).__name__, entry.principal, key_of(entry.seal), entry.decision, entry.state, entry.code)
            story.steps.append(
                ReportedEntry(entry.sequence, entry.time, *what, payload if self._name else b"", why_not)
            )
            if entry.state != "none":
                self._follow(story, decoded, payload)

    def _story(self, partition: int, decoded: DecodedEntry, call: str) -> CallReport | None:
        event, key = decoded.event, (decoded.scope, decoded.run, call)
        new = decoded.entry.state != "none" and key not in self.calls
        if new and isinstance(event, events.Intent) and self._name in ("", call, event.run, event.tool):
            outcome = self._outcomes.setdefault(key[:2], ArtifactSummary())
            self.calls[key] = CallReport(partition, *key, event.tool, decoded.entry.principal, outcome)
        return self.calls.get(key)

    def _follow(self, story: CallReport, decoded: DecodedEntry, payload: bytes) -> None:
        entry, event = decoded.entry, decoded.event
        moved, story.state = entry.state != story.state, entry.state
        if isinstance(event, events.Approval) and entry.decision == "ALLOW":
            (story.approved_by if event.approve else story.rejected_by).append(entry.principal)
        elif moved and isinstance(event, events.Intent | events.Execution):
            story.policy, source = self._policies.get(story.scope) or self._policies.get("") or (None, None)
            if story.policy:
                story.policy.digest = entry.policy
            if source:
                self.sources[entry.policy] = source
            story.rules, story.args = entry.rules, payload if self._name else b""
            story.executions += entry.state == "running"
        elif moved and entry.state == "not_started":
            story.executions -= 1
