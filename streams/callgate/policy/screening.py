"""Inspection under a policy: what the checks find in a call's arguments or in a result, less the policy's exceptions.

It needs nothing of the gate's state. A hit is dropped if an exception covers it, or if it is a private host that the
argument's declared type lists by name. No exception may turn a whole check off. The hits that are left become findings,
which the ledger records and the ruling reads.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.credentials.returned_masks import find_masks
from callgate.inspection.default_checks import is_clear, screen
from callgate.inspection.hits import Hit, merge
from callgate.inspection.version import PLAIN, version_of
from callgate.policy.declared_types import DeclaredTypes
from callgate.policy.exceptions import unexcepted
from callgate.policy.messages import clip
from callgate.policy.policy import Policy
from callgate.records.ledger import PayloadFinding
from callgate.records.messages import message
from callgate.records.payload import Document, Span, parse

# Of each sort. One is enough to refuse a call, and the rest only help whoever mends it.
MAX_FINDINGS = 10


class Screening(Struct, frozen=True, gc=False):
    """What was found in a payload, the byte ranges of its credentials, and the version that looked."""

    findings: Sequence[PayloadFinding] = ()
    masks: Sequence[Span] = ()
    version: str = PLAIN


NOTHING_FOUND = Screening()


def screen_arguments(policy: Policy | None, tool: str, args: Document) -> Screening:
    """Run the default checks on a call's arguments, and parse those that have declared types."""
    protect, exceptions = (policy.protect, policy.exceptions) if policy else ((), [])
    spec = policy.tools.get(tool) if policy else None
    declared_types = spec.declared_types if spec and type(args.value) is dict else None
    is_plain = is_clear(args, protect)
    if is_plain and not declared_types:
        return NOTHING_FOUND
    checks = set() if is_plain else {"private-url"}

    # 1. Credentials come first and end the matter, so that no other finding can quote one.
    hits = [] if is_plain else unexcepted(screen(args, protect), exceptions, tool, result=False)
    if caught := [hit for hit in hits if hit.check == "credential"]:
        return Screening(_findings(caught), merge(caught))
    # 2. The declared types, and the other default checks.
    findings: list[PayloadFinding] = []
    if declared_types:
        hits = _check_declared(declared_types, args.value, hits, findings, checks)
    findings += _findings(hits)
    # 3. Masks that a model may have copied from a result. Which of them refuse the call depends on the run.
    for kind in () if is_plain else ("anywhere", "as-credential"):
        masks = unexcepted(find_masks(args, kind == "anywhere"), exceptions, tool, result=False)
        findings += [
            PayloadFinding("masked-value", kind, hit.argument, "", _detail(hit)) for hit in masks[:MAX_FINDINGS]
        ]
    return Screening(findings, (), version_of(frozenset(checks)))


def screen_credentials(document: Document, policy: Policy | None = None, tool: str = "") -> Screening:
    """Find the credentials to mask in any other payload. With a policy, the payload is a result of this tool.

    The findings name only their kinds. A digest would let a reader confirm a guess at a password.
    """
    hits = find_credentials(document)
    if hits and policy:
        hits = unexcepted(hits, policy.exceptions, tool, result=True)
    if not hits:
        return NOTHING_FOUND
    return Screening([PayloadFinding("credential", kind) for kind in sorted({hit.kind for hit in hits})], merge(hits))


def _findings(hits: list[Hit]) -> list[PayloadFinding]:
    return [PayloadFinding(hit.check, hit.kind, hit.argument, hit.subject, _detail(hit)) for hit in hits[:MAX_FINDINGS]]


def _detail(hit: Hit) -> str:
    return message("argument/hit", clip(f"args.{hit.argument}"), hit.message).encoded()


def _check_declared(
    declared_types: DeclaredTypes, args: Any, hits: list[Hit], findings: list[PayloadFinding], checks: set[str]
) -> list[Hit]:
    """Add a finding for the first string that breaks its declared type, and add the checks that ran to `checks`.

    Returns the hits that no listed host accounts for.
    """
    listed = set()
    for leaf, text, argument, place in declared_types.arguments(args):
        if leaf.check and leaf.kind:
            checks.add(leaf.kind)
            if fault := leaf.check(text):
                detail = message("argument/declared", clip(place), fault).encoded()
                findings.append(PayloadFinding(leaf.kind, "", clip(argument), "", detail))
                return hits
        if hits:
            listed |= {("private-url", argument, host) for host in leaf.hosts}
    if any(_identity(hit) in listed for hit in hits):  # a plain string beside a URL does not share its exemption
        listed -= set(map(_identity, screen(parse(msgspec.json.encode(declared_types.without_urls(args))), ())))
    return [hit for hit in hits if _identity(hit) not in listed]


def _identity(hit: Hit) -> tuple[str, str, str]:
    return hit.check, hit.argument, hit.subject
