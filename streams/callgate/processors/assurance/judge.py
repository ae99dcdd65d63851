"""From one run's evidence to its artifact."""

from msgspec import Struct

from callgate.processors.fold import Place
from callgate.processors.lifecycle import STARTED
from callgate.records.artifacts import Action, AssuranceArtifact, Check, Finding, Grade, Recovery, RunStatus
from callgate.records.calls import Call
from callgate.records.ledger import Entry
from callgate.records.times import rfc3339

MAX_LISTED = 10_000
_NOT_CHECKED = Check("NOT_CHECKED", "No contract is bound to this run.")


class Dossier(Struct, array_like=True):
    scope: str
    run: str
    principal: str
    calls: dict[str, Call] = {}
    artifact: int | None = None


def judge(place: Place, dossier: Dossier, entry: Entry, sequence: int, previous: bytes) -> AssuranceArtifact:
    calls = list(dossier.calls.values())
    started = [call for call in calls if call.state in STARTED]
    stopped = [call for call in calls if call.state in ("blocked", "rejected", "revoked")]
    unfinished = [call for call in started if call.state != "succeeded"]
    policy = _check(stopped, f"{len(stopped)} of {len(calls)} calls were refused.")
    execution = _check(unfinished, f"{len(started) - len(unfinished)} of {len(started)} executions succeeded.")
    verdict: Grade = "FAIL" if stopped or unfinished else "PASS"
    status: RunStatus = "BLOCKED" if stopped else "FAILED" if unfinished else "COMPLETED"
    return AssuranceArtifact(
        deployment=place.trust.deployment,
        partition=place.partition,
        sequence=sequence,
        previous=previous,
        supersedes=dossier.artifact,
        entry=entry.sequence,
        scope=dossier.scope,
        run_id=dossier.run,
        principal=dossier.principal,
        contract="",
        enforcement="not enforced" if any(call.observed for call in calls) else "enforced",
        status=status,
        verdict=verdict,
        policy=policy,
        execution=execution,
        recovery=Recovery("NOT_CHECKED", 0, 0, 0),
        evidence=_NOT_CHECKED,
        contract_verification=_NOT_CHECKED,
        actions=[_action(call) for call in calls[:MAX_LISTED]],
        summary=f"{policy.summary} {execution.summary}",
        failure_reasons=[check.summary for check in (policy, execution) if check.status == "FAIL"],
        generated_at=rfc3339(entry.time),
    )


def _check(faults: list[Call], summary: str) -> Check:
    details = [Finding(call.state.upper(), "FAIL", f"{call.tool} is {call.state}", call.entries) for call in faults]
    return Check("FAIL" if faults else "PASS", summary, details[:MAX_LISTED])


def _action(call: Call) -> Action:
    approvers = [vote.principal for vote in call.votes if vote.approve]
    return Action(call.id, call.tool, call.state, int(call.state in STARTED), approvers, call.entries)
