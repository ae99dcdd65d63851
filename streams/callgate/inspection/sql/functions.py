"""Which SQL functions only compute. One that nobody knows may be user-defined, and so may write."""

from __future__ import annotations

import tomllib
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from callgate.inspection.text_search import compiled

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

COMMON_DIALECTS = ("postgres", "mysql", "tsql", "sqlite")

# ClickHouse makes new aggregates by adding these to a name, as in sumIf.
_COMBINATOR = r"(?:if|array|map|simplestate|state|merge|distinct|ornull|ordefault|foreach|resample|argmin|argmax)$"


class Functions(Struct, frozen=True):
    """The names of one dialect, as `functions.toml` describes them."""

    family: frozenset[str]  # the dialect and those that it derives from, of which the first is "dialect"
    pure: frozenset[str]
    effects: frozenset[str]
    syntax: frozenset[str]

    def is_pure(self, name: str, *, has_arguments: bool) -> bool:
        if name in self.pure or (not has_arguments and f"{name}()" in self.pure):
            return True
        if "." in name:
            return name[name.rindex(".") :] in self.pure
        while "clickhouse" in self.family and (suffix := compiled(_COMBINATOR).search(name[-16:])):
            if (name := name.removesuffix(suffix[0])) in self.pure:
                return True
        return False


@cache
def functions_of(dialect: str | None) -> Functions:
    """A dialect without a list of its own has the functions of the common ones."""
    from sqlglot import Dialect

    lists = tomllib.loads(files(__package__).joinpath("functions.toml").read_text("utf-8"))
    bases = type(Dialect.get_or_raise(dialect)).__mro__
    family = frozenset(base.__name__.lower() for base in bases)
    listed = family & lists["pure"].keys()
    pure = [lists["pure"][name] for name in (listed if len(listed) > 1 else (*listed, *COMMON_DIALECTS))]
    return Functions(family, *(frozenset(text.split()) for text in (" ".join(pure), lists["effects"], lists["syntax"])))


def first_unknown_call(sql: str, tokens: list[Token], tree: Any, parser: Any, functions: Functions) -> str | None:
    """The first name that is called and is not known to only read, as it is written.

    Calls are found among the tokens, because the parser drops some arguments from its tree, with any call in them.
    The tree, which may be None, only tells where a name before a bracket is not a call.
    """
    from sqlglot import exp

    nodes = list(tree.walk()) if tree else []
    aliases = {node.this.meta.get("start") for node in nodes if isinstance(node, exp.TableAlias) and node.this}
    unknown = {node.name.lower() for node in nodes if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)}
    for index, token in enumerate(tokens[:-1]):
        if tokens[index + 1].token_type.name != "L_PAREN" or not _is_name(token, sql) or token.start in aliases:
            continue
        first = index
        while first > 0 and tokens[first - 1].token_type.name == "DOT":
            first = max(0, first - 2)
        written = "".join(part.text for part in tokens[first : index + 1])
        name = written.lower().removeprefix("safe." if "bigquery" in functions.family else "pg_catalog.")
        inside = [part.text.upper() for part in tokens[index + 2 : index + 4]]
        is_quoted = token.token_type.name in ("IDENTIFIER", "STRING")
        # To a database, a name in other letters or in quoted capitals can be another function.
        if not written.isascii() or (is_quoted and not token.text.islower()):
            return written
        if functions.is_pure(name, has_arguments=inside[:1] != [")"]):
            continue
        if inside == ["NOLOCK", ")"] and "tsql" in functions.family:  # a table's hint, in its old form
            continue
        is_parsed = name.upper() in parser.FUNCTIONS or name.upper() in parser.FUNCTION_PARSERS
        is_keyword = name in functions.syntax or (token.token_type in parser.TYPE_TOKENS and "." not in name)
        if name in functions.effects or not (is_parsed or (is_keyword and name not in unknown)):
            return written
    return None


def _is_name(token: Token, sql: str) -> bool:
    """Whether the token could name a function. Operators, literals and keywords of several words cannot."""
    kind = token.token_type.name
    if kind in ("IDENTIFIER", "VAR") or sql[token.start] == '"':  # a setting makes MySQL read "this" as a name
        return True
    return kind != "NUMBER" and compiled(r"\w+").fullmatch(sql, token.start, token.end + 1) is not None
