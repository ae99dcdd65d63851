"""Facts: taking them from a result, and naming those that a call spends."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from callgate.errors import PolicyError
from callgate.policy.cel.cost import BUDGET
from callgate.policy.cel.expression import Activation, Expression, TooCostly
from callgate.policy.cel.functions import canonical, digest
from callgate.policy.cel.shapes import EvaluationError, Undetermined
from callgate.policy.messages import quote
from callgate.policy.policy_file import RecordSection
from callgate.policy.rulings import ABSENT, GAP, UNKNOWN, NewFact
from callgate.policy.yamlfile import YamlFile
from callgate.records.payload import MAX_PAYLOAD, BadPayload, parse

MAX_KEY = 2048
MAX_FACTS = 100_000
MAX_LEARNED = 2 * MAX_PAYLOAD
_MAX_UNKNOWN = 1000  # so that they fit in the entry of a result that was itself too large


def keys_of(value: Any) -> list[str]:
    """Return a fact's key, or each of a list of keys, as text. Raises EvaluationError for any other value."""
    keys = []
    for key in value if type(value) is list else (value,):
        if type(key) is not int and (type(key) is not str or len(key) > MAX_KEY):
            raise EvaluationError("cel/not-a-key", quote(key), MAX_KEY)
        keys.append(str(key))
    return keys


def unwrap(result: Any, language: str) -> Any:
    """The data in a result that is text, or an MCP result. Several text blocks make a list."""
    if type(result) is str:
        return _read(result, language)
    if type(result) is not dict:
        return result
    structured, blocks = result.get("structuredContent"), result.get("content")
    wraps_text = type(structured) is dict and list(structured) == ["result"] and type(structured["result"]) is str
    if structured is not None:
        return _read(structured["result"], language) if wraps_text else structured
    if type(blocks) is not list or not all(type(block) is dict and "type" in block for block in blocks):
        return result
    values = [_read(block["text"], language) for block in blocks if type(block.get("text")) is str]
    return values[0] if len(values) == 1 else values


def _read(text: str, language: str) -> Any:
    try:
        # YAML goes through JSON so that it meets the same limits, and aliases share nothing.
        raw = msgspec.json.encode(YamlFile(text, "result", float).data) if language == "yaml" else text.encode()
        return parse(raw).value
    except (BadPayload, PolicyError):
        raise EvaluationError("cel/not-strict", language.upper()) from None


class FactRecorder(Struct, frozen=True):
    """How one tool's results become facts of one set.

    A row that cannot be recorded never reads as absent. If its key can be told, that fact is UNKNOWN. Otherwise
    the call leaves a gap, and no key is known to be missing from the set while the gap lasts.
    """

    name: str
    tool: str
    key: Expression
    value: Expression
    each: Expression | None
    when: Expression | None
    shared: bool
    ttl: int
    parse: str | None
    gaps: str  # the name of the set that holds this record's gaps

    def facts_from(self, seen: Activation) -> list[NewFact]:
        activation = Activation(seen.run, seen.args, seen.size, seen.resource, result=seen.result)
        with suppress(EvaluationError):
            if self.parse:
                activation.result = unwrap(activation.result, self.parse)
                activation.size += len(msgspec.json.encode(activation.result))
            if self.each:
                return self._from_list(activation, self.each.exact(activation))
            return self._from_result(activation)
        return self.unread(seen)

    def unread(self, activation: Activation) -> list[NewFact]:
        """Return the unknown facts, or else the gap, that stand in for a result that could not be read."""
        if not self.each and all(path[0] != "result" for path in self.key.paths):
            with suppress(EvaluationError):
                return self._keyed(self.key.value(activation), UNKNOWN)
        return [self._gap()]

    def _from_result(self, activation: Activation) -> list[NewFact]:
        try:
            key = self.key.value(activation)
        except (TooCostly, Undetermined):
            raise
        except EvaluationError:
            key = None
        if key is None:  # a result such as "declined" or "not found" names nothing, so no row is lost
            return []
        try:
            if facts := self._from_row(activation, room=MAX_LEARNED):
                return facts
        except EvaluationError:
            return self._keyed(key, UNKNOWN)
        with suppress(EvaluationError):
            return self._keyed(key, ABSENT)
        return []

    def _keyed(self, key: Any, value: bytes) -> list[NewFact]:
        if len(keys := keys_of(key)) > _MAX_UNKNOWN:
            raise TooCostly
        return [NewFact(self.name, each, value, self.shared, self.ttl) for each in keys]

    def _gap(self) -> NewFact:
        return NewFact(self.gaps, None, GAP, self.shared, self.ttl)

    def _from_list(self, activation: Activation, rows: Any) -> list[NewFact]:
        if rows is None:  # many programs write an empty list as null
            return []
        if type(rows) is not list or len(rows) > MAX_FACTS:
            return [self._gap()]
        facts: list[NewFact] = []
        activation.allowance, room, is_complete = BUDGET, MAX_LEARNED, True
        for row in rows:
            activation.row = row
            try:
                found = self._from_row(activation, room)
            except TooCostly:
                raise
            except EvaluationError:
                is_complete = False
                continue
            facts += found
            room -= sum(len(fact.key or "") + len(fact.value) for fact in found)
            if len(facts) > MAX_FACTS:
                raise TooCostly
        return facts if is_complete else [*facts, self._gap()]

    def _from_row(self, activation: Activation, room: int) -> list[NewFact]:
        if self.when and not self.when.holds(activation):
            return []
        keys, value = keys_of(self.key.value(activation)), canonical(self.value.exact(activation))
        if sum(map(len, keys)) + len(value) * len(keys) > room or len(keys) > MAX_FACTS:
            raise TooCostly
        return [NewFact(self.name, key, value, self.shared, self.ttl) for key in keys]


def gaps_of(name: str, tool: str, section: RecordSection) -> str:
    """Name the set that holds a record's gaps.

    The name changes with how the record finds its rows, so an author who corrects that is rid of the old gaps.
    """
    parts = [tool, section.each, section.when, section.key, section.parse]
    return f"{name} gaps {digest(parts)[:8]}"
