"""A policy's exceptions to the default checks: validating them, applying them, and offering one with a refusal."""

import json
from collections.abc import Container, Sequence

from callgate.inspection.hits import Hit
from callgate.policy.policy_file import ExceptionSection
from callgate.policy.validation import FieldError
from callgate.records.ledger import PayloadFinding
from callgate.records.reasons import CodedReason

_SUBJECT = {"credential": "digest", "private-url": "host", "own-files": "path"}


def check_exception(section: ExceptionSection) -> None:
    """Raise FieldError if an exception has keys that do not fit its check, or would exempt everything."""
    subject = _SUBJECT[section.check]
    for key in _SUBJECT.values():
        if key != subject and getattr(section, key):
            raise FieldError(f"the {section.check} check has no {key}; it has {subject}", key)
    if section.result and (section.check != "credential" or section.argument):
        raise FieldError("`result: true` goes only with the credential check, and without an argument", "result")
    if not (section.tool or section.kind or getattr(section, subject)):
        raise FieldError(f"this would turn the check off; name a tool, a kind or a {subject}")


def unexcepted(hits: list[Hit], exceptions: Sequence[ExceptionSection], tool: str, *, result: bool) -> list[Hit]:
    """Return the hits that no exception for this tool's arguments, or for its result, covers."""
    mine = [exception for exception in exceptions if exception.tool in ("", tool) and exception.result == result]
    return [hit for hit in hits if not any(_matches(exception, hit) for exception in mine)] if mine else hits


def _matches(exception: ExceptionSection, hit: Hit) -> bool:
    return (
        exception.check == hit.check
        and exception.argument in ("", hit.argument)
        and exception.kind in ("", hit.kind)
        and getattr(exception, _SUBJECT[hit.check]) in ("", hit.subject)
    )


def refusal_for(finding: PayloadFinding, tool: str, declared: Container[str]) -> CodedReason:
    """Give the reason to refuse a call for a finding, with the exception that would exempt it.

    An exception is offered only for a declared argument and a known subject, so that it is always narrow.
    """
    keys = ""
    if finding.check == "masked-value":
        keys = f"check: credential, kind: mask, tool: {json.dumps(tool)}"
    elif finding.subject and finding.argument in declared:
        named = {"tool": tool, "argument": finding.argument, _SUBJECT[finding.check]: finding.subject}
        pairs = (f"{key}: {json.dumps(text, ensure_ascii=not text.isprintable())}" for key, text in named.items())
        keys = f"check: {finding.check}, {', '.join(pairs)}"
    return CodedReason(finding.check, "", finding.detail, keys and f"exceptions:\n  - {{{keys}}}\n")
