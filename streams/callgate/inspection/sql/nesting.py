"""How deep a statement nests, counted from its tokens before the recursive parser is given them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

# The parser takes up to 32 Python frames for a level, and a new thread has 1,000.
MAX_NESTING = 28

_OPENING = {"(": ")", "[": "]", "{": "}", "CASE": "END"}
# The parser also calls itself for what follows these, until the operand or the clause ends.
_SIGNS = frozenset(("+", "-", "~", "@", "$", "|/", "||/"))
_PREFIXES = frozenset(
    ("NOT", "ANY", "!", "@", "?", ":=", "ZONE", "PRIOR", "CONNECT_BY_ROOT", "VARIADIC", "STREAM", "SET")
)
_PREFIXES_OR_CALLS = frozenset(("INTERVAL", "DESC", "DESCRIBE", "EXPLAIN", "SUMMARIZE"))
_ENDS_AN_OPERAND = frozenset((",", "AND", "OR", "WHEN", "THEN", "ELSE", "UNION", "INTERSECT", "EXCEPT"))
_PARTS = 4  # of a level; a sign after a sign, or a join that still waits for its ON, takes one
# The parser reads `date(...)` or `ARRAY[...]` as a type and then again as a value, so each of them doubles its work.
_TYPE_LEVELS = 3


class _Level(Struct):
    """`outer` is the depth at which the level starts, and the numbers after it are what is open inside it."""

    closer: str
    outer: int
    operators: int = 0
    clauses: int = 0
    joins: int = 0
    signs: int = 0

    @property
    def depth(self) -> int:
        return self.outer + (self.operators + self.clauses) * _PARTS + self.joins + self.signs


def is_too_deep(tokens: list[Token], words: list[str], parser: Any) -> bool:
    """Whether the statement nests deeper than MAX_NESTING. `words` are the tokens as written, in capitals."""
    levels = [_Level("", 0)]
    for index, (before, word, after) in enumerate(zip(["", *words], words, [*words[1:], ""], strict=False)):
        level = levels[-1]
        if word in _OPENING and not (word == "CASE" and before in (".", "AS")):
            after_a_type = word != "CASE" and index > 0 and tokens[index - 1].token_type in parser.TYPE_TOKENS
            levels.append(_Level(_OPENING[word], level.depth + _PARTS * (_TYPE_LEVELS if after_a_type else 1)))
        elif word == "<" and index and tokens[index - 1].token_type in parser.NESTED_TYPE_TOKENS:
            levels.append(_Level(">", level.depth + _PARTS))
        elif word == level.closer and not (word == "END" and before in (".", "CASE", "WHEN", "THEN", "ELSE")):
            levels.pop()
        elif word in (")", "]", "}"):
            while len(levels) > 1 and levels.pop().closer != word:
                pass
        else:
            _count(level, before, word, after, tokens[index].token_type.name)
        if levels[-1].depth > MAX_NESTING * _PARTS:
            return True
    return False


def _count(level: _Level, before: str, word: str, after: str, kind: str) -> None:
    if word in _ENDS_AN_OPERAND:
        level.operators = level.signs = 0
        if word in ("UNION", "INTERSECT", "EXCEPT"):
            level.joins = 0
    elif word in ("JOIN", "STRAIGHT_JOIN", "APPLY"):
        level.joins += 1
    elif word in ("ON", "USING"):
        level.joins = max(0, level.joins - 1)
    elif (word == "IF" and after != "(") or (word == "ARRAY" and after not in ("(", "[", "<")):
        level.clauses += _TYPE_LEVELS
    elif (word == "FROM" and before in (",", "FROM", "JOIN")) or (word == "SELECT" and before in ("FROM", "JOIN")):
        level.clauses += 1
    elif word in _SIGNS and (word, after) != ("@", "("):
        level.signs = level.signs + 1 if before in _SIGNS else 0
    elif word in _PREFIXES or kind == "INTRODUCER" or (word in _PREFIXES_OR_CALLS and after not in ("(", "[", "<")):
        level.operators += 1
