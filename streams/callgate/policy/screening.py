"""Turns what the built-in checks found into reasons to refuse a call.

A hit is dropped if one of the policy's exceptions covers it, or if it is a private host that the argument's declared
type lists by name. No exception may turn a whole check off.
"""

import json
from collections.abc import Container, Sequence
from typing import Any

import msgspec

from callgate.inspection.default_checks import screen
from callgate.inspection.hits import Hit
from callgate.policy.declared_types import DeclaredTypes
from callgate.policy.messages import clip
from callgate.policy.policy_file import ExceptionSection
from callgate.policy.rulings import Reason
from callgate.policy.validation import FieldError
from callgate.records.payload import parse

MAX_REASONS = 10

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


def reasons(hits: list[Hit], tool: str, declared: Container[str]) -> list[Reason]:
    """Give a reason for each of the first hits, with the exception that would exempt it.

    An exception is offered only for a declared argument and a known subject, so that it is always narrow.
    """
    found = []
    for hit in hits[:MAX_REASONS]:
        keys = {"tool": tool, "argument": hit.argument, _SUBJECT[hit.check]: hit.subject}
        line = "".join(
            f", {key}: {json.dumps(text, ensure_ascii=not text.isprintable())}" for key, text in keys.items()
        )
        paste = f"exceptions:\n  - {{check: {hit.check}{line}}}\n" if hit.subject and hit.argument in declared else ""
        found.append(Reason(hit.check, "", f"{clip('args.' + hit.argument)} {clip(hit.message)}", paste))
    return found


def mask_reason(hit: Hit, tool: str) -> Reason:
    paste = f"exceptions:\n  - {{check: {hit.check}, kind: {hit.kind}, tool: {json.dumps(tool)}}}\n"
    return Reason("masked-value", "", f"{clip('args.' + hit.argument)} {hit.message}", paste)


def check_declared(declared_types: DeclaredTypes, args: Any, hits: list[Hit], refusals: list[Reason]) -> list[Hit]:
    """Refuse the first string that breaks its declared type. Returns the hits that no listed host accounts for."""
    listed = set()
    for leaf, text, argument, place in declared_types.arguments(args):
        if leaf.check and (message := leaf.check(text)):
            refusals.append(Reason(leaf.kind, "", f"{clip(place)}: {message}"))
            return hits
        if hits:
            listed |= {("private-url", argument, host) for host in leaf.hosts}
    if any(_identity(hit) in listed for hit in hits):  # a plain string beside a URL does not share its exemption
        listed -= set(map(_identity, screen(parse(msgspec.json.encode(declared_types.without_urls(args))), ())))
    return [hit for hit in hits if _identity(hit) not in listed]


def _identity(hit: Hit) -> tuple[str, str, str]:
    return hit.check, hit.argument, hit.subject
