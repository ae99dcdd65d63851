"""Paths into callgate's own keys and state, alone or as a word of a command."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from unicodedata import normalize
from urllib.parse import unquote

from callgate.inspection.paths.roots import components
from callgate.inspection.text_search import FULL_WIDTH, INVISIBLE, compiled, searcher

FOLDER = ".callgate"
MOST_PATHS = 16
_MOST_SPELT = 4096  # Rust refuses a pattern for several times as many letters, so past this every text is a suspect

_PATH_NAME = r"(?i)(?:path|file|filename|dir|directory|folder|cwd|src|source|dest|destination)s?$"
_COMMAND_NAME = r"(?i)(?:command|cmd|script|shell|argv)s?$"
_TEXT_NAME = r"(?i)(?:content|text|body|line|message|query|string|ignore|exclude)s?$"
_COMMANDS = (
    r"(?i:cat|less|more|head|tail|ls|cd|cp|mv|rm|ln|tar|zip|dd|tee|sed|awk|grep|rg|find|chmod|chown|curl|scp|rsync|sudo"
    r"|base64|xxd|sqlite3|python3?|node|git|bash|sh|del|(?:get|set|remove|copy)-(?:content|item))(?:\s|$)"
)
_ENGLISH = (
    r"(?i)(?:^|\s)(?:the|an?|to|is|are|was|in|of|and|or|for|from|with|under|that|this|it|its|your|my|we|you|not|into"
    r"|see|add|added|ignore|please|about|should|what|why|how|folder|directory)(?:\s|$)"
)
_WORD = r"""(?:[^\s;&|<>()`'"\\,=]++|\\.?|'[^']*+'|"[^"]*+")++|[;&|(`]|[<>]"""


def suspect(protect: tuple[str, ...]) -> str:
    """Matches any text in which `own_paths` finds something: a protected name, however quoted, or an escape."""
    names = dict.fromkeys([FOLDER, *(base[-1] for base in _bases(protect))])
    spelt = (r"""["'\\]*""".join(f"\\x{{{ord(letter):x}}}" for letter in name) for name in names)
    parents = dict.fromkeys(base[-2] for base in _bases(protect) if len(base) > 2 and base[-2].isalnum())
    if sum(map(len, [*names, *parents])) > _MOST_SPELT:
        return "^"
    folders = (f"/{re.escape(parent)}/[^/ ]*[*?\\[]" for parent in parents)
    return rf"(?i:{'|'.join([*spelt, *folders])})|\.[Cc][A-Za-z]*[*?\[]|%[2-7][0-9A-Fa-f]|[{INVISIBLE}{FULL_WIDTH}]"


def own_paths(value: str, name: str, protect: tuple[str, ...]) -> list[str]:
    """The normalised protected paths that the value names; at most one more than MOST_PATHS."""
    text = compiled(f"[{INVISIBLE}]+").sub("", unquote(unquote(value)))
    text = compiled(f"[{FULL_WIDTH}]{{1,64}}").sub(lambda wide: normalize("NFKC", wide[0]), text)
    found: dict[str, None] = {}
    if _marked(protect)(text):
        for path in _named(text, name[-24:], protect):
            found[path] = None
            if len(found) > MOST_PATHS:
                break
    return list(found)


@lru_cache(maxsize=64)
def _marked(protect: tuple[str, ...]) -> Callable[[str], bool]:
    return searcher(suspect(protect))


@lru_cache(maxsize=64)
def _bases(protect: tuple[str, ...]) -> list[list[str]]:
    return [base for path in protect if (base := _parts(path))]


def _named(text: str, name: str, protect: tuple[str, ...]) -> Iterator[str]:
    is_path, is_command = (bool(compiled(pattern).search(name)) for pattern in (_PATH_NAME, _COMMAND_NAME))
    whole = text.strip()
    ignore_line = compiled(r"(?:\*\*)?/?\.callgate(?:/\*{0,2})?").fullmatch(whole)
    if ignore_line and not (is_path or is_command) and ("\n" in text or compiled(_TEXT_NAME).search(name)):
        return
    path_like = is_path or " " not in whole or compiled(r"[/\\~]|\.{1,2}[/\\]|[A-Za-z]:[/\\]|file:").match(whole)
    if path_like and "\n" not in whole and (path := _protected(whole.partition("\0")[0], [], protect)):
        yield path
        if not compiled(r"[\s;&|,=]").search(whole):
            return
    yield from _in_commands(text, is_command or is_path, protect, depth=0)


def _in_commands(text: str, certain: bool, protect: tuple[str, ...], depth: int) -> Iterator[str]:
    folder: list[str] = []
    marked = _marked(protect)
    for line in text.replace("\\\n", "").split("\n"):
        line = line.strip()
        if not (marked(line) or folder or line.startswith("cd ")) or not (certain or _is_command(line)):
            continue
        program = previous = ""
        printers = () if searcher("[|`(]")(line) else ("echo", "printf")  # unless the output may feed a program
        for word in compiled(_WORD).findall(line):
            if word in ";&|(`":
                program = ""
            elif word not in "<>":
                plain = word.replace('"', "").replace("'", "")
                only_printed = program in printers and previous not in "<>"
                if (folder or marked(word)) and not only_printed and not previous.startswith(("--exclude", "--ignore")):
                    for reading in dict.fromkeys([plain, plain.replace("\\", "")]):
                        bare = compiled(r"^(?:-[A-Za-z]|[@$])(?=[./~])").sub("", reading)
                        if (folder or marked(bare)) and (path := _protected(bare, folder, protect)):
                            yield path
                if depth < 2 and word[0] in "'\"" and " " in word and marked(word):
                    yield from _in_commands(word[1:-1], previous in ("-c", "-lc", "eval"), protect, depth + 1)
                if program == "cd" and protect:
                    folder = [part[:256] for part in _parts(plain, folder)[:32]]
                program = program or plain
            previous = word


def _is_command(line: str) -> bool:
    """Whether the line looks like a command, and not like a comment, a sentence or a line of an ignore file."""
    if line.startswith(("#", "//", "- ", "* ")) or not searcher(r"[\s<>;|(]|^--")(line):
        return False
    english = searcher(_ENGLISH)(line)
    if compiled(_COMMANDS).match(line):
        return not english or searcher(r"\s-[A-Za-z-]|[|;&<>]|/[A-Za-z*]")(line)
    if searcher(r"(?:&&|\|\||[|;]|\$\()\s*" + _COMMANDS)(line):
        return True
    return not english and not compiled(r"[A-Z][a-z]*[\s:,]|\w+:\s|[\"'`]").match(line)


def _parts(path: str, folder: list[str] | None = None) -> list[str]:
    path = path.lower().replace("\\", "/")
    path = compiled(r"^(?:file:(?://[^/]*)?|sqlite:/{0,3}(?=/)|//[?.](?=/))").sub("", path)
    path = compiled(r"^(?:\$home|\$\{home\}|%userprofile%|~[^/]*)(?=/|$)").sub(
        "~", compiled("^/?[a-z]:(?=/)").sub("", path)
    )
    parts = components(path, () if path.startswith("~") else folder or ())
    return ["/", *parts[4:]] if parts[:2] == ["/", "proc"] and parts[3:4] == ["root"] else parts


def _protected(path: str, folder: list[str], protect: tuple[str, ...]) -> str | None:
    if compiled("(?i)(?:https?|s3|gs)://").match(path):
        return None
    parts = _parts(path, folder)
    if any(_is(part, FOLDER) for part in set(parts) if part.startswith(".c")) or any(
        _is_under(parts, base) for base in _bases(protect)
    ):
        return "/".join(parts).replace("//", "/", 1)
    return None


def _is(part: str, name: str) -> bool:
    """Windows drops trailing dots and spaces and reads `:` as a stream; a shell expands patterns."""
    if part == name or part.partition(":")[0].rstrip(". ") == name:
        return True
    pattern = len(part) <= 2 * len(name) and part[:2] == name[:2] and compiled(r"[*?\[]").search(part)
    return bool(pattern) and fnmatchcase(name, part)


def _is_under(parts: list[str], base: list[str]) -> bool:
    """The home and working folders are unknown, so `~` may be any home and a leading `..` may reach the top."""
    if parts[:1] == ["~"] and parts[1:2] != [".."] and base[0] == "/":
        home = 2 if base[1:2] == ["root"] else 3 if base[1:2] in (["home"], ["users"]) else 0
        parts = base[:home] + parts[1:] if home else parts
    elif parts[:1] == [".."] or parts[:2] == ["~", ".."]:
        parts = ["/", *(part for part in parts if part not in ("..", "~"))]
    return len(parts) >= len(base) and all(map(_is, parts, base))
