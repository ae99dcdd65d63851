"""Assembling a run's artifact from its history: the four checks, the verdict, the status and the list of actions."""

from collections.abc import Iterable

from msgspec.structs import replace

from callgate.policy.contracts import Contract
from callgate.processors.assurance import call_checks, retries, statements
from callgate.processors.assurance.contract_checks import ContractChecks
from callgate.processors.assurance.state import MAX_FINDINGS, CallHistory, RunHistory
from callgate.proof.trust import PartitionRef
from callgate.records.artifacts import Action, AssuranceArtifact, Check, Finding, Grade, RunStatus
from callgate.records.ledger import Entry
from callgate.records.lifecycle import STARTED
from callgate.records.times import rfc3339

# With MAX_FINDINGS findings in a check, these keep an artifact under 8 MiB even if every character takes four bytes.
MAX_LISTED = 10_000
MAX_LISTED_CHARACTERS = 1_000_000

_RANK = {"FAIL": 0, "WARN": 1, "PASS": 2}
_STOPPED = ("blocked", "rejected", "revoked")
_REPEATED_UNDER_CONTRACT = (
    "ACTION_DENIED",
    "APPROVAL_MISSING",
    "APPROVAL_GRANTED",
    "OUTCOME_UNVERIFIED",
    "OUTCOME_UNKNOWN",
)


def build_artifact(
    partition_ref: PartitionRef, run_history: RunHistory, root: RunHistory, contract: Contract | None, entry: Entry
) -> AssuranceArtifact:
    """Check a run as of `entry`. The caller numbers the artifact and links it to the previous one.

    `root` is the history of the family's root run, which may be `run_history` itself. Only the root run has to meet the
    contract's requirements.
    """
    by_id = root.calls if run_history is root else {key: root.calls[key] for key in run_history.call_keys}
    calls = list(by_id.values())
    retried = retries.check(calls, contract.max_retries if contract else None)
    strict = contract is None or contract.verification or retried.recovery.status == "EXHAUSTED"
    decision_findings = [*call_checks.decisions(calls), *run_history.refusals]
    execution_findings = [
        *run_history.violations,
        *call_checks.outcomes(calls, retried.recovered_by, strict, entry.time),
    ]
    if run_history.abandoned:
        execution_findings.append(
            Finding("RUN_NOT_ENDED", "WARN", "The run was closed as idle or revoked.", [run_history.end])
        )

    # An effect that may still be reported in time is a warning in the execution check. The others count it as reported.
    assumed_confirmed = [replace(call, effect_due=0) if call.effect_due > entry.time else call for call in calls]
    contract_checks = ContractChecks(contract, run_history, assumed_confirmed) if contract else None
    evidence_findings = statements.check(
        run_history.statements,
        assumed_confirmed,
        contract_checks.evidence_calls if contract_checks else {},
        root.target,
    )
    contract_findings: list[Finding] = []
    if contract_checks and run_history is root:
        evidence_findings += contract_checks.evidence()
        contract_findings = [*contract_checks.requirements(), *retried.findings]
        contract_findings += [
            finding for finding in (*decision_findings, *execution_findings) if finding.code in _REPEATED_UNDER_CONTRACT
        ]
    elif root.contract and contract is None:
        contract_findings = [
            Finding("CONTRACT_UNREADABLE", "FAIL", "The policy that holds the contract is not here.", [root.start])
        ]
    if run_history.erased:
        evidence_findings.append(
            Finding("VALUES_ERASED", "FAIL", "Values were erased, so nothing vouches for them.", run_history.erased)
        )

    no_contract = "The root run answers for the contract." if root.contract else "No contract is bound to this run."
    checks = (
        _check(decision_findings, "The run made no call."),
        _check(execution_findings, "No tool was started."),
        _check(evidence_findings, "No evidence is required, and nothing was claimed."),
        _check(
            contract_findings,
            "The contract requires nothing of this run." if contract and run_history is root else no_contract,
        ),
    )
    grades = [check.status for check in checks if check.status != "NOT_CHECKED"]
    verdict: Grade = min(grades, key=_RANK.__getitem__) if grades else "WARN"
    if verdict == "PASS" and not calls:
        verdict = "WARN"
    status = _status(calls, retried.recovery.status, verdict)
    ran = sum(call.state in STARTED for call in calls)
    actions = _actions(by_id)
    return AssuranceArtifact(
        deployment=partition_ref.trust.deployment,
        partition=partition_ref.partition,
        sequence=-1,
        previous=b"",
        supersedes=run_history.artifact,
        entry=entry.sequence,
        scope=run_history.scope,
        run_id=run_history.run,
        incident_id=None,
        principal=run_history.principal,
        contract=root.contract,
        enforcement="not enforced" if any(call.observed for call in calls) else "enforced",
        status=status,
        verdict=verdict,
        policy=checks[0],
        execution=checks[1],
        recovery=retried.recovery,
        evidence=checks[2],
        contract_verification=checks[3],
        actions=actions,
        omitted_actions=len(by_id) - len(actions),
        summary=f"{status}: {ran} of {len(calls)} calls ran, and {sum(t.verified for t in calls)} were verified.",
        failure_reasons=list(dict.fromkeys(check.summary for check in checks if check.status == "FAIL")),
        generated_at=rfc3339(entry.time),
    )


def _check(findings: Iterable[Finding], otherwise: str) -> Check:
    """Sum up findings as one check, which has the status of the worst. `otherwise` is the summary if there are none.

    The worst findings come first, so those that are left out never matter more than those that are listed.
    """
    ranked = sorted(findings, key=lambda finding: _RANK[finding.status])
    if not ranked:
        return Check("NOT_CHECKED", otherwise)
    worst = ranked[0]
    alike = sum(finding.status == worst.status for finding in ranked)
    summary = worst.message if alike == 1 else f"{worst.message} ({alike - 1} more with {worst.status})"
    return Check(
        worst.status, summary, [replace(each, entries=sorted({*each.entries})) for each in ranked[:MAX_FINDINGS]]
    )


def _status(calls: list[CallHistory], recovery: str, verdict: Grade) -> RunStatus:
    if any(call.state in _STOPPED and call.code != "retry-limit" for call in calls):
        return "BLOCKED"
    if recovery == "EXHAUSTED":
        return "EXHAUSTED"
    return "FAILED" if verdict == "FAIL" else "RECOVERED" if recovery == "RECOVERED" else "COMPLETED"


def _actions(by_id: dict[str, CallHistory]) -> list[Action]:
    """List the first calls, as many as fit in an artifact."""
    actions: list[Action] = []
    size = 0
    for key, call in by_id.items():
        call_id = key.replace("\0", "/")
        size += len(call_id) + len(call.tool) + sum(map(len, call.approvers)) + len(call.entries)
        if size > MAX_LISTED_CHARACTERS or len(actions) == MAX_LISTED:
            break
        ran = int(call.state in STARTED)
        actions.append(Action(call_id, call.tool, call.state, ran, [*call.approvers], [*call.entries]))
    return actions
