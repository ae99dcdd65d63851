"""Each format's full sample has something of all that a ledger can hold, so that no change to a decision goes unseen.

When one of these fails for something new, add a case of it to `scenarios/`, and its format to `SINCE`.
"""

import json
import re
from collections import Counter
from types import SimpleNamespace
from typing import get_args

import pytest

from callgate.inspection.credentials.token_formats import FORMATS as TOKEN_FORMATS
from callgate.inspection.hits import DefaultCheck
from callgate.log.protocol import scan
from callgate.policy.declared_types import SETTINGS
from callgate.policy.yamlfile import YamlFile
from callgate.records.artifacts import AssuranceArtifact, RecoveryStatus, RunStatus
from callgate.records.codec import decode
from callgate.records.events import OWN, SIGNED, Intent, PolicyChange
from callgate.records.ledger import CallState, Operation
from callgate.records.lifecycle import MOVES
from callgate.records.package_data import SCHEMAS
from tests.stored.archives import FORMATS, opened, stored_entries

# What an earlier format cannot hold, and the first format that does.
SINCE = dict.fromkeys(("ClockStep", "credential-in-name", "fact-unknown", "masked-value"), 2)

# No sample has over-budget, which takes 256 MiB of state, nor values-lost, limit-opening and internal-error, which
# take a damaged log or a fault.
CODES = """
    already-answered already-approved answer-lost approval-expired approval-required bad-cost bad-key bad-name bad-nonce
    bad-payload bad-policy bad-scope bad-ttl bounds call-id-reused calls-held cannot-delegate claim-withdrawn closed
    contract-denied credential credential-in-name delegation-expired denied effect-twice effect-without-grant ended
    evaluation expired fact-missing fact-unknown forged frozen key-taken limit-exceeded masked-value no-allow
    no-contract no-execution no-policy no-result no-such-hold not-an-approver not-delegated not-executor not-frozen
    not-own-run not-reporter not-trusted other-deployment own-effect policy-expired read-only reconciled rejoined repeat
    replaced resolved result-schema result-too-large retry-limit revoked revoked-key run-differs run-ended run-open
    schema self-approval stale target too-large too-many-pending unknown-call unknown-key unknown-principal unknown-run
    unknown-tool unreadable unsigned wider-than-parent wrong-key wrong-partition wrong-payload
"""
# The rest are made only of a recording, of a run that is still open, or when values are gone before they are read.
FINDINGS = """
    ACTION_ALLOWED ACTION_DENIED ACTION_NOT_RUN APPROVAL_GRANTED APPROVAL_MISSING APPROVAL_REJECTED CLAIM_SUPPORTED
    CLAIM_UNSUPPORTED EFFECT_CONFIRMED EFFECT_MISSING EFFECT_PENDING EFFECT_REPEATED EFFECT_UNEXPECTED
    EFFECT_WITHOUT_GRANT EVENT_REFUSED ORDERING_SATISFIED ORDERING_VIOLATION OUTCOME_MISSING OUTCOME_RECOVERED
    OUTCOME_RESOLVED OUTCOME_UNKNOWN OUTCOME_UNVERIFIED OUTCOME_VERIFIED REQUIRED_ACTION_MISSING REQUIRED_ACTION_PRESENT
    REQUIRED_EVIDENCE_MISSING REQUIRED_EVIDENCE_PRESENT RETRY_LIMIT_EXCEEDED RETRY_WITHIN_LIMIT RUN_NOT_ENDED
    TARGET_MISSING TARGET_UNVERIFIED TARGET_VERIFIED
"""
FUNCTIONS = ("seen", "fact", "mentions", "urls", "hosts", "emails", "host", "digest", "has")


@pytest.fixture(scope="module", params=FORMATS)
def sample(request, tmp_path_factory):
    with opened(request.param, tmp_path_factory.mktemp("sample")) as world, world.log() as log:
        entries = stored_entries(world)
        artifacts = [decode(record.value, AssuranceArtifact) for record in scan(log, "artifacts", 0)]
    applied = (each for each in entries if type(each.event) is PolicyChange and each.entry.decision == "ALLOW")
    policies = [YamlFile(json.loads(each.private.payload)["text"], "policy").data for each in applied]

    def lacks(wanted, found):
        return {each for each in wanted if SINCE.get(each, 1) <= request.param} - set(found)

    return SimpleNamespace(entries=entries, artifacts=artifacts, policies=policies, lacks=lacks)


def test_it_has_every_kind_of_event_and_change(sample):
    assert not sample.lacks((kind.__name__ for kind in SIGNED + OWN), (type(e.event).__name__ for e in sample.entries))
    assert not sample.lacks(get_args(Operation), (change.op for e in sample.entries for change in e.entry.changes))
    assert not sample.lacks(CODES.split(), (each.entry.code for each in sample.entries))


def test_it_has_masked_and_erased_values(sample):
    masked = (type(each.event).__name__ for each in sample.entries if each.entry.change("masked"))
    assert not sample.lacks(("RunStart", "Intent", "Result", "Approval", "Resolution", "Fact", "RunEnd"), masked)
    assert any(each.erased for each in sample.entries)


def test_it_has_every_state_and_move_of_a_call(sample):
    states, moves = {}, set()
    for each in sample.entries:
        if each.entry.state != "none":
            call = each.scope, each.run, each.entry.call
            moves.add((states.get(call, "none"), each.entry.state))
            states[call] = each.entry.state
    assert not sample.lacks(get_args(CallState), (each.entry.state for each in sample.entries))
    assert not sample.lacks(((before, after) for before in MOVES for after in MOVES[before]), moves)


def test_its_policies_have_every_key_and_function(sample):
    schema = json.loads((SCHEMAS / "policy.schema.json").read_bytes())
    sections = {"policy": schema, **schema["$defs"]}

    def keys(value, shape, section=""):
        if "$ref" in shape:
            section = shape["$ref"].rpartition("/")[2]
            shape = sections[section]
        for choice in shape.get("anyOf", ()):
            yield from keys(value, choice)
        for item in value if type(value) is list and "items" in shape else ():
            yield from keys(item, shape["items"])
        for key, item in value.items() if type(value) is dict else ():
            if key in shape.get("properties", ()):
                yield f"{section}.{key}"
                yield from keys(item, shape["properties"][key])
            elif type(shape.get("additionalProperties")) is dict:
                yield from keys(item, shape["additionalProperties"])

    wanted = (f"{name}.{key}" for name, section in sections.items() for key in section["properties"])
    assert not sample.lacks(wanted, (key for policy in sample.policies for key in keys(policy, schema, "policy")))
    conditions = " ".join(rule.get("when", "") for policy in sample.policies for rule in policy.get("rules", ()))
    assert not sample.lacks(FUNCTIONS, re.findall(r"(\w+)\(", conditions))


def test_every_check_accepts_some_calls_and_refuses_others(sample):
    """In the scope `inspection`, a run has the name of the check whose inputs it holds."""
    judged = (each for each in sample.entries if each.scope == "inspection" and type(each.event) is Intent)
    counts = Counter((each.run, each.entry.code) for each in judged)
    checks = {*get_args(DefaultCheck), *SETTINGS} - {"decimal"}
    assert not sample.lacks(checks, (check for check in checks if min(counts[check, ""], counts[check, check]) >= 4))


def test_it_has_every_kind_of_token(sample):
    refused = (each for each in sample.entries if each.entry.code == "credential")
    reasons = " ".join(reason.message for each in refused for reason in each.private.reasons)
    assert not sample.lacks((each.kind for each in TOKEN_FORMATS), re.findall(r"[\w-]+", reasons))


def test_its_artifacts_have_every_finding_and_status(sample):
    artifacts = sample.artifacts
    checks = [check for a in artifacts for check in (a.policy, a.execution, a.evidence, a.contract_verification)]
    assert not sample.lacks(FINDINGS.split(), (finding.code for check in checks for finding in check.details))
    assert not sample.lacks(get_args(RunStatus), (each.status for each in artifacts))
    assert not sample.lacks(get_args(RecoveryStatus), (each.recovery.status for each in artifacts))
    assert any(each.supersedes is not None for each in artifacts)
