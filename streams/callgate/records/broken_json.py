"""Tells why the JSON parser refused a text, without reading its error message, which any release may reword.

Each function finds the open brackets in one pass, closes them, and asks the parser whether the result is valid. The
parser is run a fixed number of times, so the work is linear in the text.
"""

import re
from collections.abc import Callable
from typing import Any

Parser = Callable[[bytes], Any]

# jiter stops at the first value that has more containers than this around it.
_PARSER_DEPTH = 200

_OPEN_STRING = rb'"(?:[^"\\]++|\\u.{4}|\\[^u])*+'
_TOKEN = re.compile(rb'(?s)(?P<open>[\[{])|(?P<close>[\]}])|%b(?:"|(?P<cut>.*))' % _OPEN_STRING)
_FIRST_VALUE = re.compile(rb'(?s)\[[ \t\r\n]*+[^\]]|\{[ \t\r\n]*+(?P<key>%b")[ \t\r\n]*+:[ \t\r\n]*+.' % _OPEN_STRING)
_WORDS = (b"true", b"false", b"null", b"NaN", b"Infinity")
# After a cut, the innermost container lacks nothing, a digit or a value, a colon and a value, or a whole member.
_FILLERS = (b"", b"0", b":0", b'"":0')


def is_too_deep(raw: bytes, parse: Parser) -> bool:
    """Whether the text passes the parser's depth before it has any other error."""
    if raw.count(b"[") + raw.count(b"{") <= _PARSER_DEPTH:
        return False
    opened: list[int] = []
    for token in _TOKEN.finditer(raw):
        if token["open"]:
            if len(opened) == _PARSER_DEPTH and (first := _FIRST_VALUE.match(raw, token.start())):
                emptied = raw[: token.start()] + b"[]" + _closers(raw, opened)
                return _parses(emptied, parse) and (not first["key"] or _parses(first["key"], parse))
            opened.append(token.start())
        elif token["close"]:
            del opened[-1:]
    return False


def is_cut_off(raw: bytes, parse: Parser) -> bool:
    """Whether a text that the parser refused has no error but that it ends too early."""
    opened: list[int] = []
    for token in _TOKEN.finditer(raw):
        if token["open"]:
            opened.append(token.start())
        elif token["close"]:
            del opened[-1:]
        elif token["cut"] is not None:
            raw = raw[: token.start("cut")] + b'"'
    if len(opened) == _PARSER_DEPTH + 1 and not _FIRST_VALUE.match(raw, last := opened[-1]):
        # A filler would pass the parser's depth, so the innermost container is judged by itself.
        return _parses(raw[:last] + b"[]" + _closers(raw, opened[:-1]), parse) and is_cut_off(raw[last:], parse)
    endings = [word[cut:] for word in _WORDS for cut in range(1, len(word)) if raw.endswith(word[:cut])]
    closers = _closers(raw, opened)
    return any(_parses(raw + filler + closers, parse) for filler in (*_FILLERS, *endings))


def _closers(raw: bytes, opened: list[int]) -> bytes:
    return bytes(raw[at] for at in reversed(opened)).translate(bytes.maketrans(b"[{", b"]}"))


def _parses(raw: bytes, parse: Parser) -> bool:
    try:
        parse(raw)
    except ValueError:
        return False
    return True
