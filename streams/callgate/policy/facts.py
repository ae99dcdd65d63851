"""Facts: taking them from a result, and naming those that a call spends."""

from typing import Any

import msgspec
from msgspec import Struct

from callgate.errors import PolicyError
from callgate.policy.cel.cost import BUDGET
from callgate.policy.cel.expression import Expression, Frame, TooCostly
from callgate.policy.cel.text import canonical
from callgate.policy.rulings import Learned
from callgate.policy.shapes import EvaluationError
from callgate.policy.wording import quote
from callgate.policy.yamlfile import YamlFile
from callgate.records.payload import MAX_PAYLOAD, BadPayload, parse

MAX_KEY = 2048
MAX_FACTS = 100_000
MAX_LEARNED = 2 * MAX_PAYLOAD


def keys_of(value: Any) -> list[str]:
    """A key, or a list of keys."""
    keys = []
    for key in value if type(value) is list else (value,):
        if type(key) is not int and (type(key) is not str or len(key) > MAX_KEY):
            raise EvaluationError(f"{quote(key)} is not a key: an integer, or text of at most {MAX_KEY} characters")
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
        raise EvaluationError(f"the result's text is not strict {language.upper()}") from None


class Record(Struct, frozen=True):
    name: str
    key: Expression
    value: Expression
    each: Expression | None
    when: Expression | None
    shared: bool
    ttl: int
    parse: str | None

    def learn(self, seen: Frame) -> list[Learned]:
        """A row that cannot be evaluated is skipped. A record that is too large or costly yields nothing."""
        frame = Frame(seen.run, seen.args, seen.size, seen.resource, result=seen.result)
        try:
            if self.parse:
                frame.result = unwrap(frame.result, self.parse)
                frame.size += len(msgspec.json.encode(frame.result))
            rows = self.each.exact(frame) if self.each else [None]
            return self._from_rows(frame, rows) if type(rows) is list and len(rows) <= MAX_FACTS else []
        except EvaluationError:
            return []

    def _from_rows(self, frame: Frame, rows: list[Any]) -> list[Learned]:
        facts: list[Learned] = []
        size = 0
        frame.allowance = BUDGET if self.each else None
        for row in rows:
            frame.row = row
            try:
                if self.when and not self.when.holds(frame):
                    continue
                keys, value = keys_of(self.key.value(frame)), canonical(self.value.exact(frame))
            except TooCostly:
                raise
            except EvaluationError:
                continue
            size += sum(map(len, keys)) + len(value) * max(1, len(keys))
            if size > MAX_LEARNED or len(facts) + len(keys) > MAX_FACTS:
                raise TooCostly
            facts += [Learned(self.name, key, value, self.shared, self.ttl) for key in keys]
        return facts
