"""From one run's dossier to its artifact."""

from collections.abc import Iterable

from msgspec.structs import replace

from callgate.policy.contracts import Contract
from callgate.processors.assurance import call_checks, retries, statements
from callgate.processors.assurance.contract_checks import ContractChecks
from callgate.processors.assurance.state import MAX_NOTED, CallHistory, RunHistory
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import Action, AssuranceArtifact, Check, Finding, Grade, RunStatus
from callgate.records.ledger import Entry
from callgate.records.lifecycle import STARTED
from callgate.records.times import rfc3339

# With MAX_NOTED findings in a check, these keep an artifact under 8 MiB even if every character takes four bytes.
MAX_LISTED = 10_000
MAX_LISTED_CHARACTERS = 1_000_000

_RANK = {"FAIL": 0, "WARN": 1, "PASS": 2}
_STOPPED = ("blocked", "rejected", "revoked")
_FROM_CONDUCT = ("ACTION_DENIED", "APPROVAL_MISSING", "APPROVAL_GRANTED", "OUTCOME_UNVERIFIED", "OUTCOME_UNKNOWN")


def judge(
    partition_ref: PartitionRef, history: RunHistory, root: RunHistory, contract: Contract | None, entry: Entry
) -> AssuranceArtifact:
    """The artifact still lacks its place in the chain. A contract's requirements are the root run's to meet."""
    calls = root.calls if history is root else {name: root.calls[name] for name in history.names}
    traces = list(calls.values())
    tried = retries.review(traces, contract.max_retries if contract else None)
    strict = contract is None or contract.verification or tried.recovery.status == "EXHAUSTED"
    decided = [*call_checks.decisions(traces), *history.notes]
    happened = [*history.alarms, *call_checks.outcomes(traces, tried.made_good, strict, entry.time)]
    if history.abandoned:
        happened.append(Finding("RUN_NOT_ENDED", "WARN", "The run was closed as idle or revoked.", [history.end]))

    # Only the execution check speaks of an effect that may still be reported in time.
    hopeful = [replace(trace, due=0) if trace.due > entry.time else trace for trace in traces]
    terms = ContractChecks(contract, history, hopeful) if contract else None
    shown = statements.check(history.claims, hopeful, terms.shown if terms else {}, root.target)
    met: list[Finding] = []
    if terms and history is root:
        shown += terms.evidence()
        met = [*terms.requirements(), *tried.findings]
        met += [finding for finding in (*decided, *happened) if finding.code in _FROM_CONDUCT]
    elif root.contract and contract is None:
        met = [Finding("CONTRACT_UNREADABLE", "FAIL", "The policy that holds the contract is not here.", [root.start])]
    if history.erased:
        shown.append(
            Finding("VALUES_ERASED", "FAIL", "Values were erased, so nothing vouches for them.", history.erased)
        )

    elsewhere = "The root run answers for the contract." if root.contract else "No contract is bound to this run."
    checks = (
        _check(decided, "The run made no call."),
        _check(happened, "No tool was started."),
        _check(shown, "No evidence is required, and nothing was claimed."),
        _check(met, "The contract requires nothing of this run." if contract and history is root else elsewhere),
    )
    grades = [check.status for check in checks if check.status != "NOT_CHECKED"]
    verdict: Grade = min(grades, key=_RANK.__getitem__) if grades else "WARN"
    if verdict == "PASS" and not traces:
        verdict = "WARN"
    status = _status(traces, tried.recovery.status, verdict)
    ran = sum(trace.state in STARTED for trace in traces)
    actions = _actions(calls)
    return AssuranceArtifact(
        deployment=partition_ref.trust.deployment,
        partition=partition_ref.partition,
        sequence=-1,
        previous=b"",
        supersedes=history.artifact,
        entry=entry.sequence,
        scope=history.scope,
        run_id=history.run,
        incident_id=None,
        principal=history.principal,
        contract=root.contract,
        enforcement="not enforced" if any(trace.observed for trace in traces) else "enforced",
        status=status,
        verdict=verdict,
        policy=checks[0],
        execution=checks[1],
        recovery=tried.recovery,
        evidence=checks[2],
        contract_verification=checks[3],
        actions=actions,
        omitted_actions=len(calls) - len(actions),
        summary=f"{status}: {ran} of {len(traces)} calls ran, and {sum(t.verified for t in traces)} were verified.",
        failure_reasons=list(dict.fromkeys(check.summary for check in checks if check.status == "FAIL")),
        generated_at=rfc3339(entry.time),
    )


def _check(findings: Iterable[Finding], otherwise: str) -> Check:
    """The worst findings come first, so those that are left out never matter more than those that are listed."""
    ranked = sorted(findings, key=lambda finding: _RANK[finding.status])
    if not ranked:
        return Check("NOT_CHECKED", otherwise)
    worst = ranked[0]
    alike = sum(finding.status == worst.status for finding in ranked)
    summary = worst.message if alike == 1 else f"{worst.message} ({alike - 1} more with {worst.status})"
    return Check(worst.status, summary, [replace(each, entries=sorted({*each.entries})) for each in ranked[:MAX_NOTED]])


def _status(traces: list[CallHistory], recovery: str, verdict: Grade) -> RunStatus:
    if any(trace.state in _STOPPED and trace.code != "retry-limit" for trace in traces):
        return "BLOCKED"
    if recovery == "EXHAUSTED":
        return "EXHAUSTED"
    return "FAILED" if verdict == "FAIL" else "RECOVERED" if recovery == "RECOVERED" else "COMPLETED"


def _actions(calls: dict[str, CallHistory]) -> list[Action]:
    actions: list[Action] = []
    size = 0
    for name, trace in calls.items():
        call = name.replace("\0", "/")
        size += len(call) + len(trace.tool) + sum(map(len, trace.approvers)) + len(trace.entries)
        if size > MAX_LISTED_CHARACTERS or len(actions) == MAX_LISTED:
            break
        ran = int(trace.state in STARTED)
        actions.append(Action(call, trace.tool, trace.state, ran, [*trace.approvers], [*trace.entries]))
    return actions
