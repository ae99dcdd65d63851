"""Gathers what an auditor asks about a call: who approved it, under which policy, and how often it ran.

The reports are made from an export's entries as they are verified, for the options --show, --list and --policy of
`callgate verify`. The field names are its JSON keys.
"""

from msgspec import Struct, json

from callgate.policy.rulings import PolicySource
from callgate.processors.gate.state import compiled
from callgate.proof.seals import key_of
from callgate.records import events
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.entries import DecodedEntry


class PolicyUsed(Struct):
    scope: str  # empty for the deployment's default policy
    version: int
    applied_by: str
    applied: int
    name: str  # empty if the export has no values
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
    """The latest artifact of a call's run. The reports of one run share a single summary."""

    verdict: str = ""  # empty if the run has no artifact yet
    rebuilt: bool = False
    reasons: list[str] = []  # why the run failed, which may be because of another of its calls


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
    """Gathers a report on each call whose id, run or tool is `name`. With no name, it takes every call, without
    payloads.
    """

    def __init__(self, name: str = "") -> None:
        self.calls: dict[tuple[str, str, str], CallReport] = {}
        self.sources: dict[bytes, PolicySource] = {}  # of the policies that decided those calls, by digest
        self._name = name
        self._policies: dict[str, tuple[PolicyUsed, PolicySource | None]] = {}
        self._artifacts: dict[tuple[str, str], ArtifactSummary] = {}

    def add(
        self, partition: int, decoded: DecodedEntry, skip_reason: str, artifact: AssuranceArtifact | None, rebuilt: bool
    ) -> None:
        """Add the next entry, with the artifact that was published at it, if any, and whether that was
        rebuilt exactly.
        """
        entry, event = decoded.entry, decoded.event
        payload = decoded.private.payload if decoded.private else b""
        if not entry.sequence:
            self._policies.clear()
        if artifact and (summary := self._artifacts.get((artifact.scope, artifact.run_id))):
            summary.verdict, summary.rebuilt, summary.reasons = artifact.verdict, rebuilt, artifact.failure_reasons
        if isinstance(event, events.PolicyChange) and entry.decision == "ALLOW":
            name = policy.name if (policy := compiled(payload)) else ""
            used = PolicyUsed(event.scope, event.replaces + 1, entry.principal, entry.time, name)
            self._policies[event.scope] = used, json.decode(payload, type=PolicySource) if policy else None
        # An event from an unknown signer may name any call, so it is left out of that call's report.
        call = entry.call or (getattr(event, "call", "") if entry.principal else "")
        if report := call and self._report_for(partition, decoded, call):
            what = (type(event).__name__, entry.principal, key_of(entry.seal), entry.decision, entry.state, entry.code)
            report.steps.append(
                ReportedEntry(entry.sequence, entry.time, *what, payload if self._name else b"", skip_reason)
            )
            if entry.state != "none":
                self._update(report, decoded, payload)

    def _report_for(self, partition: int, decoded: DecodedEntry, call: str) -> CallReport | None:
        """Return the call's report, which is started at its first intent if the call is one of those wanted."""
        event, key = decoded.event, (decoded.scope, decoded.run, call)
        new = decoded.entry.state != "none" and key not in self.calls
        if new and isinstance(event, events.Intent) and self._name in ("", call, event.run, event.tool):
            summary = self._artifacts.setdefault(key[:2], ArtifactSummary())
            self.calls[key] = CallReport(partition, *key, event.tool, decoded.entry.principal, summary)
        return self.calls.get(key)

    def _update(self, report: CallReport, decoded: DecodedEntry, payload: bytes) -> None:
        entry, event = decoded.entry, decoded.event
        moved, report.state = entry.state != report.state, entry.state
        if isinstance(event, events.Approval) and entry.decision == "ALLOW":
            (report.approved_by if event.approve else report.rejected_by).append(entry.principal)
        elif moved and isinstance(event, events.Intent | events.Execution):
            report.policy, source = self._policies.get(report.scope) or self._policies.get("") or (None, None)
            if report.policy:
                report.policy.digest = entry.policy
            if source:
                self.sources[entry.policy] = source
            report.rules, report.args = entry.rules, payload if self._name else b""
            report.executions += entry.state == "running"
        elif moved and entry.state == "not_started":
            report.executions -= 1
