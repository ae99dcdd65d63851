"""An argument declared as SQL must be one statement, and for a read tool one that only reads."""

from __future__ import annotations

import logging
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from threading import Thread
from typing import TYPE_CHECKING, Any

from callgate.inspection.credentials.in_text import quoted
from callgate.inspection.sql.functions import COMMON_DIALECTS, Functions, first_unknown_call, functions_of
from callgate.inspection.sql.nesting import MAX_NESTING, is_too_deep
from callgate.inspection.sql.respelling import respelled
from callgate.inspection.text_search import compiled
from callgate.records.messages import Message, MessageError, message

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

LONGEST_SQL = 65_536
_NODES_PER_TOKEN = 4
_SPARE_NODES = 10_000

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
_SHOW_WORD = r"""(?s)(?!SELECT$)[\w.$]+|[`'"].*|[*,()@=<>-]|<>|[!<>]="""
_PRAGMA = r"""PRAGMA (?:\w+ \. )?(\w+)( \( (?:\w+|'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*\]) \))?"""

# sqlglot logs statements that it does not understand, credentials and all. The application's own use of it still logs.
_CHECKING = ContextVar("checking SQL", default=False)
logging.getLogger("sqlglot").addFilter(lambda _: not _CHECKING.get())


class _Refused(MessageError):
    pass


def check_sql(value: object, dialect: str | None, read_only: bool) -> Message | None:
    """Why the SQL is refused, or None."""
    if not isinstance(value, str):
        return message("sql/not-text")
    if len(value) > LONGEST_SQL:
        return message("sql/too-long", LONGEST_SQL)
    with suppress(RecursionError):
        if _refusal(value, dialect, read_only) is None:
            return None
    # The parser may have failed only because the caller left it too little of Python's stack, and it does not always
    # say so. A new thread has the whole stack, so its answer is the same for every caller.
    answer: Future[Message | None] = Future()

    def check_again() -> None:
        try:
            answer.set_result(_refusal(value, dialect, read_only))
        except RecursionError:
            answer.set_result(message("sql/intricate"))
        except BaseException as error:
            answer.set_exception(error)

    Thread(target=check_again, name="callgate-sql").start()
    return answer.result()


def _refusal(sql: str, dialect: str | None, read_only: bool) -> Message | None:
    sql = sql.removeprefix("\ufeff")
    if compiled("[\0-\x08\x0e-\x1f\ud800-\udfff]").search(sql):
        return message("sql/control-character")
    if not dialect and not compiled(_PORTABLE).fullmatch(sql):
        return message("sql/needs-dialect")
    if dialect and not is_dialect(dialect):
        return message("sql/unknown-dialect", dialect)
    functions = functions_of(dialect)
    for name in [dialect] if dialect else COMMON_DIALECTS:
        checking = _CHECKING.set(True)
        try:
            _check(sql, name, functions, read_only, maybe_tsql=dialect in (None, "", "tsql", "fabric"))
        except _Refused as refusal:
            return refusal.message
        except Exception as error:  # the parser raises more than its own errors on odd input
            if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
                raise RecursionError from None
            continue
        finally:
            _CHECKING.reset(checking)
        return None
    return message("sql/unparsed")


def is_dialect(name: str) -> bool:
    from sqlglot import Dialects

    return any(name == each.value for each in Dialects)


def _check(sql: str, name: str, functions: Functions, read_only: bool, maybe_tsql: bool) -> None:
    from sqlglot import Dialect, ParseError, exp

    dialect = Dialect.get_or_raise(name)
    tokenizer = _tokenizer(dialect.tokenizer_class)(dialect=dialect)
    tokens = tokenizer.tokenize(sql)
    _check_comments(sql, tokens, dialect.tokenizer_class.COMMENTS, name)
    tokens = _only_statement(tokens)
    words = [sql[token.start : token.end + 1].upper() for token in tokens]
    if read_only:
        _check_words(words, maybe_tsql)
        if pragma := compiled(_PRAGMA).fullmatch(" ".join(words)):
            if not functions.is_pure(f"pragma_{pragma[1].lower()}", has_arguments=bool(pragma[2])):
                raise _Refused("sql/pragma")
            return
        if words[0] == "SHOW" and all(map(compiled(_SHOW_WORD).fullmatch, words)):
            _check_calls(sql, tokens, None, dialect, functions)
            return
    if is_too_deep(tokens, words, dialect.parser_class):
        raise _Refused("sql/too-deep", MAX_NESTING)
    if explain := compiled(_EXPLAIN).match(sql, tokens[0].start):
        tokens = [token for token in tokens if token.start >= explain.end()]
        words = words[len(words) - len(tokens) :]
    try:
        tree = _parse(sql, tokens, dialect)
    except (ParseError, TypeError):  # the compiled parser raises TypeError where a part is missing
        tree = None
    if tree is None or words[0] == "TABLE":  # the parser takes TABLE for a column's name
        plainer = respelled(tokens, words, tokenizer, has_own_operators=name == "postgres")
        tree = _parse(sql, plainer, dialect)
    if explain and isinstance(tree.unalias(), exp.Column) and "(" not in words:  # DESCRIBE a_table [a_column]
        return
    if isinstance(tree, exp.Command | exp.Condition | exp.Alias) and not isinstance(tree, exp.Query):
        raise _Refused("sql/not-a-read" if read_only and isinstance(tree, exp.Command) else "sql/unparsed")
    if read_only:
        _check_reads(tree, functions)
        _check_calls(sql, tokens, tree, dialect, functions)


def _only_statement(tokens: list[Token]) -> list[Token]:
    """Return the one statement's tokens. Semicolons around it are allowed, as in SQL Server's `;WITH`."""
    places = [index for index, token in enumerate(tokens) if token.token_type.name != "SEMICOLON"]
    if not places or places[-1] - places[0] >= len(places):
        raise _Refused("sql/several-statements")
    return tokens[places[0] : places[-1] + 1]


def _parse(sql: str, tokens: list[Token], dialect: Any) -> Any:
    """Parse with a bound on the number of nodes, because the parser backtracks, exponentially on some input."""
    from sqlglot import ParseError

    parser = dialect.parser(max_nodes=_NODES_PER_TOKEN * len(tokens) + _SPARE_NODES)
    try:
        (tree,) = parser.parse(tokens, sql)
    except ParseError:
        if parser._node_count > parser.max_nodes:
            raise _Refused("sql/intricate") from None
        raise
    return tree


def _check_comments(sql: str, tokens: list[Token], comments: list[Any], name: str) -> None:
    """What the tokenizer skipped must be a comment to the database too: not nested, executable or a template."""
    starts = [r"--(?=[ \t\r\n]|\Z)" if name == "mysql" else "--", *(each for each in ("#", "//") if each in comments)]
    skipped, position = compiled(_COMMENTS.replace("{line}", f"(?:{'|'.join(starts)})")), 0
    for start, end in [
        *((each.start, each.end + 1) for each in tokens if each.token_type.name != "HINT"),
        (len(sql), 0),
    ]:
        if start > position and not skipped.fullmatch(sql, position, start):
            raise _Refused("sql/comment")
        position = max(position, end)


def _check_words(words: list[str], maybe_tsql: bool) -> None:
    writes = compiled(f"{_STARTS_A_WRITE}|{_ALSO_IN_TSQL}" if maybe_tsql else _STARTS_A_WRITE)
    for index, (before, word, after) in enumerate(zip(["", *words], words, [*words[1:], ""], strict=False)):
        is_name = before == "." or (before == "AS" and not maybe_tsql) or (before, index) == ("SHOW", 1)
        harmless = is_name or (after == "(" and word in ("INSERT", "TRUNCATE"))
        assigns = word == ":=" and (before.startswith("@") or words[index - 2] not in ("(", ","))  # not f(name := 1)
        if (writes.fullmatch(word) and not harmless) or assigns:
            raise _Refused("sql/writing-word", word)
        if maybe_tsql and compiled(r"(?:\$[0-9.]*|0X[0-9A-F]*)[G-Z]").match(word):  # a number, and then a keyword
            raise _Refused("sql/unparsed")
        if word == "NEXTVAL":
            raise _Refused("sql/sequence")


def _check_reads(tree: Any, functions: Functions) -> None:
    from sqlglot import exp

    if not isinstance(tree, exp.Query | exp.Values | exp.Pivot | exp.Summarize):
        raise _Refused("sql/not-a-query")
    for node in tree.walk():
        if isinstance(node, exp.DML | exp.DDL | exp.Command | exp.Into | exp.Lock | exp.NextValueFor) or (
            isinstance(node, exp.CTE) and not isinstance(node.this, exp.Query | exp.Values)
        ):
            raise _Refused("sql/writes-or-locks")
        if isinstance(node, exp.QueryTransform) or (isinstance(node, exp.DynamicIdentifier) and node.expressions):
            raise _Refused("sql/named-by-string")
        if isinstance(node, exp.Table | exp.Summarize) and _is_file(node.name, functions):
            raise _Refused("sql/reads-file")


def _is_file(table: str, functions: Functions) -> bool:
    """DuckDB and Spark take a path where a table's name would stand."""
    if "duckdb" in functions.family:
        return "." in table or "/" in table
    return "spark2" in functions.family and "/" in table


def _check_calls(sql: str, tokens: list[Token], tree: Any, dialect: Any, functions: Functions) -> None:
    if (name := first_unknown_call(sql, tokens, tree, dialect.parser_class, functions)) is not None:
        raise _Refused("sql/unknown-function", quoted(name, sql))


@cache
def _tokenizer(base: Any) -> Any:
    """The stock tokenizer takes all that follows words such as EXPLAIN as one string."""
    return type("Tokenizer", (base,), {"COMMANDS": set()})
