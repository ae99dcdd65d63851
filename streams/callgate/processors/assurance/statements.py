"""What an agent says it did, held against what the ledger shows."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from callgate.policy.contracts import Contract
from callgate.processors.assurance.state import CallHistory, Statement, mark
from callgate.records.artifacts import Finding

MAX_CLAIMS = 200

_KEYS = ("claim", "action", "tool", "evidence", "args", "target")


def gather(known: list[Statement], conclusion: Any, contract: Contract | None, entry: int) -> list[Statement]:
    """A conclusion that cannot be read, or that claims too much to check, is a claim that nothing supports."""
    said = conclusion if type(conclusion) is dict else {"claims": None}
    listed, text = said.get("claims", []), said.get("text", "")
    if type(listed) is not list or type(text) is not str or said.keys() - {"claims", "text"}:
        return [*known[:MAX_CLAIMS], Statement("The conclusion, which is not {text, claims},", entry)]
    stated = (_stated(each, f"Claim {number}", contract, entry) for number, each in enumerate(listed, 1))
    found = list(islice(chain(stated, _matched(text, contract, entry)), MAX_CLAIMS + 1))
    # A run that stayed open for a held call says the same again when it ends.
    unique = {(c.label, c.action, c.evidence, c.target, *sorted(c.marks.items())): c for c in (*known, *found)}
    if max(len(found), len(unique)) > MAX_CLAIMS:
        return [*known[:MAX_CLAIMS], Statement(f"A conclusion with more than {MAX_CLAIMS} claims", entry)]
    return list(unique.values())


def _stated(said: Any, label: str, contract: Contract | None, entry: int) -> Statement:
    """Any key that is not one of ours is an argument, so that no part of a claim goes unchecked."""
    if type(said) is not dict or type(args := said.get("args", {})) is not dict:
        return Statement(label, entry)
    action: Any
    name, action, evidence = said.get("claim", ""), said.get("action", said.get("tool", "")), said.get("evidence", "")
    if not all(type(each) is str and len(each) <= 256 for each in (name, action, evidence)):
        return Statement(label, entry)
    action = contract.names.get(action, action) if contract else action
    if name:
        promise = contract.claims.get(name) if contract else None
        if promise is None or action not in ("", promise.action) or evidence not in ("", promise.evidence):
            return Statement(label, entry)
        label, action, evidence = f"{label} ({name})", promise.action, promise.evidence
    values = {key: value for key, value in said.items() if key not in _KEYS} | args
    marks = {key: mark(value) for key, value in values.items()}
    return Statement(label, entry, action, evidence, marks, mark(said["target"]) if "target" in said else None)


def _matched(text: str, contract: Contract | None, entry: int) -> Iterator[Statement]:
    for name, promise in contract.claims.items() if contract and text else ():
        for pattern in promise.patterns:
            for found in islice(pattern.finditer(text), MAX_CLAIMS + 1 if pattern.groupindex else 1):
                marks = {key: mark(value) for key, value in found.groupdict().items() if value is not None}
                yield Statement(f"The final text's claim {name}", entry, promise.action, promise.evidence, marks)


def check(
    claims: list[Statement], traces: list[CallHistory], shown: dict[str, CallHistory], target: str
) -> list[Finding]:
    """`shown` holds the evidence that is present, each with its call."""
    index: dict[tuple[Any, ...], list[CallHistory]] = {}
    actions = {claim.action for claim in claims}
    for trace in traces if claims else ():
        if trace.tool in actions and trace.verified:
            for key in ((), *trace.marks.items()):
                index.setdefault((trace.tool, *key), []).append(trace)

    def supports(trace: CallHistory, claim: Statement) -> bool:
        if not claim.marks.items() <= trace.marks.items():
            return False
        if claim.target is None:  # what names nothing is said of the run's target
            return trace.counts or bool(claim.marks)
        return claim.target in trace.marks.values() or (trace.about == "target" and claim.target == mark(target))

    findings = []
    for claim in claims:
        support: list[CallHistory | None] = []
        if claim.action:
            keys = [(claim.action,), *((claim.action, *pair) for pair in claim.marks.items())]
            fewest = min((index.get(key, []) for key in keys), key=len)
            support.append(next((trace for trace in fewest if supports(trace, claim)), None))
        if claim.evidence:
            call = shown.get(claim.evidence)
            support.append(call if call and (claim.action or supports(call, claim)) else None)
        entries = [sequence for trace in support if trace for sequence in trace.entries] + [claim.entry]
        if support and all(support):
            findings.append(Finding("CLAIM_SUPPORTED", "PASS", f"{claim.label} is supported by the ledger.", entries))
        else:
            why = "no verified call matches it" if support else "it names no action or evidence that can be checked"
            findings.append(Finding("CLAIM_UNSUPPORTED", "FAIL", f"{claim.label} is unsupported: {why}.", entries))
    return findings
