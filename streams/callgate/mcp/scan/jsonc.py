"""JSON with comments and trailing commas, as editors read it, with the line of every value."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers.data import JsonLexer
from pygments.token import Comment, Name, Punctuation, Whitespace, is_token_subtype

from callgate.errors import Problem, UsageError

MAX_FILE = 16 * 1024 * 1024
MAX_DEPTH = 64
FORMATS = (
    "what is read is JSON with mcpServers, servers or mcp.servers, as Claude, Cursor, VS Code and Amazon Q have it"
)

JsonPath = tuple[str | int, ...]  # the keys and indexes that lead to a value


@dataclass(frozen=True)
class JsoncFile:
    file: Path
    value: Any
    lines: dict[JsonPath, int]


def read(file: Path) -> JsoncFile:
    """Parse a file. No error quotes it, because it may hold credentials."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE + 1)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}; name an MCP configuration file") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file}: it is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE:
        raise UsageError(f"{file}: it is larger than 16 MiB; put its servers in a file of their own")
    tokens = list(_tokens(text))
    try:
        plain = "".join(token.text for token in tokens)
        value = json.loads(plain, parse_int=float) if plain.strip() else {}
        return JsoncFile(file, value, _lines(tokens))
    except json.JSONDecodeError as error:
        message = f"it is not JSON ({error.msg}); correct it at column {error.colno}; {FORMATS}"
        problem = Problem(str(file), error.lineno, message)
    except RecursionError:
        problem = Problem(str(file), 1, f"it is nested deeper than {MAX_DEPTH} levels; flatten it")
    raise UsageError(str(problem))


@dataclass(slots=True)
class _Token:
    kind: Any
    text: str


def _tokens(text: str) -> Iterator[_Token]:
    """Comments and trailing commas become spaces, so that what is left is plain JSON with every position kept."""
    comma: _Token | None = None
    last = ""
    lexer: Lexer = JsonLexer()
    for _, kind, run in lexer.get_tokens_unprocessed(text):
        if is_token_subtype(kind, Comment) or kind is Whitespace:
            yield _Token(Whitespace, "\n".join(" " * len(line) for line in run.split("\n")))
            continue
        pieces: list[str] = list(run) if kind is Punctuation else [run]
        for piece in pieces:
            if comma and piece in ("]", "}"):
                comma.kind, comma.text = Whitespace, " "
            token = _Token(kind, piece)
            comma, last = token if piece == "," and last not in ("[", "{") else None, piece
            yield token


def _lines(tokens: list[_Token]) -> dict[JsonPath, int]:
    """Map each path to its line. A member is on its key's line, and of equal keys the last counts, as for the value."""
    lines: dict[JsonPath, int] = {}
    path: list[str | int] = []
    line = 1
    for token in tokens:
        if token.kind is Whitespace:
            line += token.text.count("\n")
        elif token.kind is Name.Tag:
            path[-1] = json.loads(token.text)
            lines[tuple(path)] = line
        elif token.text in ("]", "}"):
            path.pop()
        elif path and isinstance(path[-1], int) and token.text != ",":
            path[-1] += 1
            lines[tuple(path)] = line
        if token.text in ("[", "{"):
            path.append(-1 if token.text == "[" else "")
            if len(path) > MAX_DEPTH:
                raise RecursionError
    return lines
