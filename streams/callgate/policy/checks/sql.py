"""An argument declared as SQL must be one statement, and for a read tool one that only reads."""

from __future__ import annotations

import sys
from functools import cache
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from callgate.policy.checks.secrets import quoted
from callgate.policy.checks.sql_functions import has_effects, is_pure
from callgate.policy.checks.text import compiled

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

LONGEST_SQL = 65_536
_MOST_FRAMES = 600  # about 25 levels of brackets
_STEPS_PER_TOKEN = 40
_WITHOUT_A_DIALECT = ("postgres", "mysql", "tsql", "sqlite")

# Text that every dialect cuts into the same strings, names and comments.
_PORTABLE = (
    r"(?:\s*+--[\w .,:-]*+(?=\r?\n))*+"  # MySQL wants a space after --, but no statement can start with it
    r"""(?:(?<![qQ'"])(?!'''[^']|\"\"\")(?:'(?:[^'\\]|''|\\[^'])*+'|"(?:[^"\\]|"")*+")|`[\w .-]*+`|\[[\w .,:+-]*+\]"""
    r"""|\[(?:\s*+'[\w .-]*+'\s*+,?)++\]|--(?:[ \t][^\r\n]*+)?(?=\r?\n|\Z)|/\*(?:[^*]|\*(?!/))*+\*/"""
    r"""|\$[0-9]++(?!\$)|-(?!-)|/(?![/*])|[^'"`\[#$\\/{-])*+"""
)
_COMMENTS = r"(?:[ \t\r\n]|{line}[^\r\n]*+(?=\r?\n|\Z)|/\*(?![Mm]?!)(?:[^*/]|\*(?!/)|/(?!\*))*+\*/)*+"
# SQL Server needs no semicolon between statements, and the parser would take the second's first word for an alias.
_STARTS_A_WRITE = r"INSERT|UPDATE|DELETE|DROP|ALTER|CREATE|TRUNCATE|GRANT|REVOKE|EXEC|EXECUTE|INTO|MERGE"
_ALSO_IN_TSQL = (
    r"SHUTDOWN|KILL|WAITFOR|DBCC|RECONFIGURE|CHECKPOINT|COMMIT|ROLLBACK|REVERT|SETUSER|DENY|BEGIN|DECLARE"
    r"|UPDLOCK|XLOCK|TABLOCKX?|HOLDLOCK"
)
_EXPLAIN = (
    r"(?i)(?:EXPLAIN|DESCRIBE|DESC)(?:\s++(?:ANALY[SZ]E|VERBOSE|EXTENDED|QUERY\s++PLAN|FORMAT\s*+=\s*+\w++)\b"
    r"|\s*+\((?!\s*+(?:SELECT|WITH)\b)[\w\s,]*+\))*+\s*+"
)
_UNPARSED = "the SQL cannot be parsed; check it, and the argument's dialect"


class _Refused(Exception):
    pass


def check_sql(value: object, dialect: str | None, read_only: bool) -> str | None:
    """Why the SQL is refused, or None."""
    if not isinstance(value, str):
        return "SQL must be a string"
    if len(value) > LONGEST_SQL:
        return f"the SQL is longer than {LONGEST_SQL} characters"
    value = value.removeprefix("\ufeff")
    if compiled("[\0-\x08\x0e-\x1f\ud800-\udfff]").search(value):
        return "the SQL holds a control character"
    if not dialect and not compiled(_PORTABLE).fullmatch(value):
        return "databases would read this SQL's quotes or comments differently; declare the argument's dialect"
    if dialect and not is_dialect(dialect):
        return f"{dialect!a} is not a known SQL dialect; use one such as postgres, mysql, sqlite or tsql"
    for name in [dialect] if dialect else _WITHOUT_A_DIALECT:
        try:
            _check(value, name, read_only, maybe_tsql=dialect in (None, "", "tsql", "fabric"))
        except _Refused as refusal:
            return str(refusal)
        except Exception:  # the parser raises more than its own errors on odd input
            continue
        return None
    return _UNPARSED


def is_dialect(name: str) -> bool:
    from sqlglot import Dialects

    return any(name == each.value for each in Dialects)


def _check(sql: str, name: str, read_only: bool, maybe_tsql: bool) -> None:
    from sqlglot import Dialect, exp

    dialect = Dialect.get_or_raise(name)
    tokens = _tokenizer(dialect.tokenizer_class)(dialect=dialect).tokenize(sql)
    _check_comments(sql, tokens, dialect.tokenizer_class.COMMENTS, name)
    while tokens and tokens[-1].token_type.name == "SEMICOLON":
        tokens.pop()
    if not tokens or any(token.token_type.name == "SEMICOLON" for token in tokens):
        raise _Refused("the SQL must be exactly one statement")
    words = [sql[token.start : token.end + 1].upper() for token in tokens]
    if read_only:
        _check_words(words, maybe_tsql)
        if words[0] == "SHOW" and all(
            compiled(r"""[\w.]+|`\w+`|'[\w%]*'|"\w+"|\*""").fullmatch(word) for word in words
        ):
            return
    if explain := compiled(_EXPLAIN).match(sql, tokens[0].start):
        tokens = [token for token in tokens if token.start >= explain.end()]
    parser = _parser(dialect.parser_class)(dialect=dialect)
    parser.steps = _STEPS_PER_TOKEN * len(tokens) + 2000
    parser.frames = sum(1 for _ in walk_stack(sys._getframe())) + _MOST_FRAMES
    (tree,) = parser.parse(tokens, sql)
    if explain and isinstance(tree, exp.Column):  # DESCRIBE a_table
        return
    if isinstance(tree, exp.Command | exp.Condition | exp.Alias) and not isinstance(tree, exp.Query):
        raise _Refused("the SQL is not a read" if read_only and isinstance(tree, exp.Command) else _UNPARSED)
    if read_only:
        _check_reads(tree, sql)


def _check_comments(sql: str, tokens: list[Token], comments: list[Any], name: str) -> None:
    """What the tokenizer skipped must be a comment to the database too: not nested, executable or a template."""
    starts = [r"--(?=[ \t\r\n]|\Z)" if name == "mysql" else "--", *(each for each in ("#", "//") if each in comments)]
    skipped, position = compiled(_COMMENTS.replace("{line}", f"(?:{'|'.join(starts)})")), 0
    for start, end in [
        *((each.start, each.end + 1) for each in tokens if each.token_type.name != "HINT"),
        (len(sql), 0),
    ]:
        if start > position and not skipped.fullmatch(sql, position, start):
            raise _Refused("the SQL has a comment that a database could run or end elsewhere; remove it")
        position = max(position, end)


def _check_words(words: list[str], maybe_tsql: bool) -> None:
    writes = compiled(f"{_STARTS_A_WRITE}|{_ALSO_IN_TSQL}" if maybe_tsql else _STARTS_A_WRITE)
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        harmless = before in (".", "SHOW") or (after == "(" and word in ("INSERT", "TRUNCATE"))
        if (writes.fullmatch(word) and not harmless) or word == ":=":
            raise _Refused(f"the SQL is not a read: it has {word}; quote that if it is a name")
        if maybe_tsql and compiled(r"(?:\$[0-9.]*|0X[0-9A-F]*)[G-Z]").match(word):  # a number, and then a keyword
            raise _Refused(_UNPARSED)
        if word == "NEXTVAL":
            raise _Refused("the SQL is not a read: it advances a sequence")


def _check_reads(tree: Any, sql: str) -> None:
    from sqlglot import exp

    if not isinstance(tree, exp.Query | exp.Values):
        raise _Refused("the SQL is not a read; this tool takes only queries")
    for node in tree.walk():
        if isinstance(node, exp.DML | exp.DDL | exp.Command | exp.Into | exp.Lock | exp.NextValueFor) or (
            isinstance(node, exp.CTE) and not isinstance(node.this, exp.Query | exp.Values)
        ):
            raise _Refused("the SQL is not a read: part of it writes or takes locks")
        if isinstance(node, exp.Func):
            unknown = isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
            name = node.name if unknown else node.sql_name()
            parent = node.parent
            schema = parent.this.name if isinstance(parent, exp.Dot) and parent.expression is node else ""
            schema = parent.db if isinstance(parent, exp.Table) else schema
            if has_effects(name) or (unknown and not is_pure(name)) or schema.lower() not in ("", "pg_catalog", "safe"):
                raise _Refused(f"the SQL calls {quoted(name, sql)}, which is not known to only read")


def _is_deeper_than(frames: int) -> bool:
    try:
        sys._getframe(frames)
    except ValueError:
        return False
    return True


@cache
def _tokenizer(base: Any) -> Any:
    """The stock tokenizer takes all that follows words such as EXPLAIN as one string."""
    return type("Tokenizer", (base,), {"COMMANDS": set()})


@cache
def _parser(base: Any) -> Any:
    class Bounded(base):  # type: ignore[misc]
        """The parser backtracks, exponentially on some input, so its steps are counted.

        So is its depth, or the answer would depend on how much of Python's stack the caller had left.
        """

        steps = frames = 0

        def _advance(self, times: int = 1) -> None:
            self.steps -= 1
            if self.steps < 0 or _is_deeper_than(self.frames):
                raise _Refused("the SQL is too intricate to check; simplify it")
            super()._advance(times)

        def _warn_unsupported(self) -> None:
            """The stock parser would log the statement, credentials and all."""

    return Bounded
