"""Drafts a first policy for a set of tools. The result is only text, which a person must read and apply."""

from collections import Counter
from typing import Any

from msgspec import Struct

from callgate.authoring.argument_schemas import declaration, tidied
from callgate.authoring.effects import Effect, effect_of
from callgate.authoring.literals import block, flow, item, quoted
from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.messages import clip
from callgate.policy.rulings import PolicySource

_HEADER = """\
# A draft. Check each tool's effect first: a write that passes for a read runs without approval.
# Then narrow it: give arguments types such as path, url, shell and sql, label the tools that return outsiders' text
# as `untrusted`, and add a `when:` to the approve rule, so that routine writes need nobody.
# After an edit, `callgate policy check FILE` finds mistakes. After a refusal, `callgate explain` says why."""


class ToolDescription(Struct):
    """A tool as its author or its past calls describe it. None of this is trusted."""

    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect | None = None
    pin: str = ""


def draft(tools: list[ToolDescription], name: str = "draft", principal: str = "agent") -> str:
    """Reads are allowed, writes are held for an approver, and the rest is denied. The text always loads."""
    approver = "reviewer" if principal != "reviewer" else "second-reviewer"
    lines = [_HEADER, "version: 1", f"name: {flow(name)}", "", "principals:", f"  {flow(principal)}: [agent]"]
    lines[-1] += "  # the name that gate.run(...) takes"
    lines += [f"  {approver}: [approver]  # rename it to whoever approves", ""]
    by_effect: dict[Effect | None, list[str]] = {"read": [], "write": [], "destructive": [], None: []}
    counts, entries = Counter(tool.name for tool in tools), []
    for tool in {tool.name: tool for tool in tools}.values():
        if not _loads([f"  {flow(tool.name)}: {{effect: read}}"]):
            entries.append(f"  # {quoted(clip(tool.name))} is not a name that a policy can hold, so it is refused.")
            continue
        effect, entry = _entry(tool, repeated=counts[tool.name] > 1)
        by_effect[effect].append(tool.name)
        entries += entry
    declared = any(by_effect.values())
    lines += ["tools:" if declared else "tools: {}", *entries, "", "rules:" if declared else "rules: []"]
    text = "\n".join([*lines, *_rules(by_effect)]) + "\n"
    load(PolicySource(text, "the draft"))
    return text


def _entry(tool: ToolDescription, repeated: bool) -> tuple[Effect | None, list[str]]:
    effect, why = (None, "several tools have this name") if repeated else effect_of(tool.name, tool.effect)
    arguments = _arguments(tool.schema)
    if arguments is None:
        effect, why, arguments = None, "its schema cannot be used, so declare its arguments", []
    lines = [f"  {flow(tool.name)}:", f"    effect: {effect or 'destructive'}  # {'' if effect else 'unclear: '}{why}"]
    if summary := clip(" ".join(tool.description.strip().partition("\n\n")[0].split())):
        lines += block("description", summary, 4)
    return effect, [*lines, *arguments, *(block("pin", tool.pin, 4) if tool.pin else ())]


def _arguments(schema: dict[str, Any]) -> list[str] | None:
    dropped: set[str] = set()
    try:
        declared = declaration(tidied(schema or {}, dropped))
        lines = [line for key, value in declared.items() for line in block(key, value, 4)]
    except RecursionError:
        return None
    if dropped:
        lines.insert(0, f"    # Not enforced, because a policy cannot hold it as written: {', '.join(sorted(dropped))}")
    return lines if _loads(["  tool:", "    effect: read", *lines]) else None


def _loads(entry: list[str]) -> bool:
    try:
        load(PolicySource("\n".join(["version: 1", "name: trial", "tools:", *entry]), ""))
    except PolicyError:
        return False
    return True


def _rules(by_effect: dict[Effect | None, list[str]]) -> list[str]:
    reads, writes = by_effect["read"], by_effect["write"]
    rules: list[tuple[str, dict[str, Any]]] = [
        ("", {"name": "reads", "allow": reads, "roles": ["agent"]}),
        ("", {"name": "writes", "allow": writes, "roles": ["agent"]}),
        ("Each write waits for a person.", {"name": "writes-need-approval", "approve": writes, "by": "approver"}),
        ("To permit one, move it to both rules for writes.", {"name": "destructive", "deny": by_effect["destructive"]}),
        ("Find out what each does, set its effect, and move it.", {"name": "unclear", "deny": by_effect[None]}),
    ]
    lines = []
    for remark, rule in rules:
        if all(rule.values()):
            lines += [*([f"  # {remark}"] if remark else ()), *item(rule, 2)]
    return lines
