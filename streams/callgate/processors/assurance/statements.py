"""An agent's statements of what it did: reading them from a run's conclusion, and checking them against the ledger.

Users call them `claims`, and so do the conclusion's fields and the findings' messages.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from callgate.policy.contracts import Contract
from callgate.processors.assurance.state import CallHistory, Statement, digest_of
from callgate.records.artifacts import Finding

MAX_STATEMENTS = 200

_KEYS = ("claim", "action", "tool", "evidence", "args", "target")


def parse(known: list[Statement], conclusion: Any, contract: Contract | None, entry: int) -> list[Statement]:
    """Return the known statements together with those of a conclusion, which is `{text, claims}`.

    A conclusion that cannot be read, or that states too much to check, becomes one statement that nothing supports.
    """
    said = conclusion if type(conclusion) is dict else {"claims": None}
    listed, text = said.get("claims", []), said.get("text", "")
    if type(listed) is not list or type(text) is not str or said.keys() - {"claims", "text"}:
        return [*known[:MAX_STATEMENTS], Statement("The conclusion, which is not {text, claims},", entry)]
    stated = (_from_list_item(each, f"Claim {number}", contract, entry) for number, each in enumerate(listed, 1))
    found = list(islice(chain(stated, _from_text(text, contract, entry)), MAX_STATEMENTS + 1))
    # A run that stayed open for a held call says the same again when it ends.
    unique = {(s.label, s.action, s.evidence, s.target, *sorted(s.digests.items())): s for s in (*known, *found)}
    if max(len(found), len(unique)) > MAX_STATEMENTS:
        return [*known[:MAX_STATEMENTS], Statement(f"A conclusion with more than {MAX_STATEMENTS} claims", entry)]
    return list(unique.values())


def _from_list_item(said: Any, label: str, contract: Contract | None, entry: int) -> Statement:
    """Read one item of `claims`. An item that is malformed becomes a statement that nothing supports.

    Any key that is not one of ours is an argument, so that no part of a statement goes unchecked.
    """
    if type(said) is not dict or type(args := said.get("args", {})) is not dict:
        return Statement(label, entry)
    action: Any
    name, action, evidence = said.get("claim", ""), said.get("action", said.get("tool", "")), said.get("evidence", "")
    if not all(type(each) is str and len(each) <= 256 for each in (name, action, evidence)):
        return Statement(label, entry)
    action = contract.names.get(action, action) if contract else action
    if name:
        declared = contract.claims.get(name) if contract else None
        if declared is None or action not in ("", declared.action) or evidence not in ("", declared.evidence):
            return Statement(label, entry)
        label, action, evidence = f"{label} ({name})", declared.action, declared.evidence
    values = {key: value for key, value in said.items() if key not in _KEYS} | args
    digests = {key: digest_of(value) for key, value in values.items()}
    return Statement(label, entry, action, evidence, digests, digest_of(said["target"]) if "target" in said else None)


def _from_text(text: str, contract: Contract | None, entry: int) -> Iterator[Statement]:
    """The statements that the contract's patterns find in the agent's final text."""
    for name, declared in contract.claims.items() if contract and text else ():
        for pattern in declared.patterns:
            for found in islice(pattern.finditer(text), MAX_STATEMENTS + 1 if pattern.groupindex else 1):
                digests = {key: digest_of(value) for key, value in found.groupdict().items() if value is not None}
                yield Statement(f"The final text's claim {name}", entry, declared.action, declared.evidence, digests)


def check(
    statements: list[Statement], calls: list[CallHistory], evidence_calls: dict[str, CallHistory], target: str
) -> list[Finding]:
    """One finding for each statement. `evidence_calls` maps each piece of evidence that is present to its call."""
    index: dict[tuple[Any, ...], list[CallHistory]] = {}
    actions = {statement.action for statement in statements}
    for call in calls if statements else ():
        if call.tool in actions and call.verified:
            for key in ((), *call.digests.items()):
                index.setdefault((call.tool, *key), []).append(call)

    def supports(call: CallHistory, statement: Statement) -> bool:
        if not statement.digests.items() <= call.digests.items():
            return False
        if statement.target is None:  # a statement that names no argument either is about the run's target
            return call.counts or bool(statement.digests)
        return statement.target in call.digests.values() or (
            call.about == "target" and statement.target == digest_of(target)
        )

    findings = []
    for statement in statements:
        support: list[CallHistory | None] = []
        if statement.action:
            keys = [(statement.action,), *((statement.action, *pair) for pair in statement.digests.items())]
            fewest = min((index.get(key, []) for key in keys), key=len)
            support.append(next((call for call in fewest if supports(call, statement)), None))
        if statement.evidence:
            source = evidence_calls.get(statement.evidence)
            support.append(source if source and (statement.action or supports(source, statement)) else None)
        entries = [sequence for call in support if call for sequence in call.entries] + [statement.entry]
        if support and all(support):
            findings.append(
                Finding("CLAIM_SUPPORTED", "PASS", f"{statement.label} is supported by the ledger.", entries)
            )
        else:
            why = "no verified call matches it" if support else "it names no action or evidence that can be checked"
            findings.append(Finding("CLAIM_UNSUPPORTED", "FAIL", f"{statement.label} is unsupported: {why}.", entries))
    return findings
