"""Secrets that are given to a name in text: in settings files, on command lines and in source code."""

import re
from collections.abc import Iterator

from callgate.inspection.credentials.heuristics import (
    SECRET_NAME,
    SHORTEST_SECRET,
    VARIANT,
    is_assigned_secret,
    is_code,
)
from callgate.inspection.credentials.passwords import SHORTEST_PASSWORD, Form, is_chosen_password
from callgate.inspection.text_search import compiled, matches, searcher

_LONGEST = 256
_QUOTE = r"""\\{0,3}["'`]"""
_IN_QUOTES = r"""[^\x00-\x20"'`\\]"""
_UNQUOTED = r"""[^\x00-\x20"'`\\,;<>]"""

_PASSWORD_NAME = f"password{VARIANT}|pass(?:word|wd|phrase)?|pwd|[_-]pw"
_NAME = rf"(?=[ACEMPSTacempst_-])(?i:(?:{SECRET_NAME}|{_PASSWORD_NAME})(?!\w|[. -]keys?\b))"
_ASSIGN = r"""\\{0,3}["'`]?\]?[ \t]{0,32}(?::=|=>|[:=>])[ \t]{0,32}"""
# What may stand between a name and its value, most specific first.
_BETWEEN = "|".join(
    (
        rf"(?P<typed>(?:: ?&?[A-Za-z]{{3,12}}| string) = (?={_QUOTE}))",  # password: str = "x"
        rf"(?P<pair>(?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?value(?:{_QUOTE})?[:=] ?)",  # name="password" value="x"
        r"(?P<fallback>:-)",  # ${DB_PASSWORD:-x}
        rf"(?P<argument>{_QUOTE}, ?(?={_QUOTE}))",  # getenv("DB_PASSWORD", "x")
        r"(?P<markup>:\*\* |\*\*: |><!\[CDATA\[)",  # **Password:** x
        rf"(?P<sign>{_ASSIGN})",
        "(?P<verb> is:? )",
        "(?P<space> )",
    )
)
_VALUE = rf"(?:{_BETWEEN})(?:b?(?P<quote>{_QUOTE})|(?!=))"
_AFTER_A_SPACE = (
    rf"(?:(?i-u:pass(?:word|wd|phrase)|requirepass)|--pass)(?: is:?| string =)? [^\x00-\x20]{{{SHORTEST_PASSWORD}}}"
)
_IN_BOLD = r"(?i-u:password)\*\*:"
# Matches each line in which `assigned` finds something.
_ROUGHLY = "|".join(
    (
        rf"""(?i-u:{SECRET_NAME})(?:{_ASSIGN}| is:? | )b?[\\"'`]*{_IN_QUOTES}{{{SHORTEST_SECRET}}}""",
        rf"(?:(?i-u:{_PASSWORD_NAME})|SECRET(?:_KEY)?){_ASSIGN}[^\x00-\x20]",
        _AFTER_A_SPACE,
        _IN_BOLD,
        r"""(?i-u:password|secret|token|key|_pass)[\\"',]+ ?(?:value|[\\"']|\r?\n)""",
        r"(?:PASS(?:WORD)?|SECRET|TOKEN|KEY)\r?\n",
    )
)
# The same for a whole payload, with fewer states. It also matches a key that could name a secret.
SUSPECT = (
    f"(?i-u:{SECRET_NAME}|{_PASSWORD_NAME})"
    r"""(?:[\\"'`\] \t]*(?:[:=>]|\x00|$)|[\\"',]*\s+[\\"']*value|[\\"']+, ?[\\"'])"""
    rf"|(?i-u:{SECRET_NAME}) (?:is:? )?[!-~]{{{SHORTEST_SECRET}}}|{_AFTER_A_SPACE}|{_IN_BOLD}"
)

_ENVIRONMENT_NAME = r"(?:^|[^A-Za-z0-9_.])[A-Z][A-Z0-9_]*$"
_OPTION = r"(?:^|[\x00-\x20])(?:--|-D)[A-Za-z0-9_.-]*$"
# Where a space alone gives a value: a Dockerfile, a .netrc file and Redis's settings.
_DIRECTIVE = r"(?:^|[\x00\n])(?:ENV [A-Z0-9_]+|requirepass)$|(?:^|[\x00-\x20])login [^\x00-\x20]+\s+password$"
_SQL = r"(?i)\b(?:user|role) [^\x00-\x20]+ (?:[a-z]+ )*password$"
_ELEMENT = r"""(?:<|(?:name|key)=\\*["'])[A-Za-z0-9_:.-]+$"""
_LOOK_UP = r"""(?i)(?:env|environ\.get|env\.fetch|define)\(\\*["'][a-z0-9_]+$"""
# A line may come with its number, as tools that read and search files give it, or from a diff or a comment.
_MARGIN = r"(?:^|[\x00\n])(?:(?:[ \t]*|[^\x00-\x20]+:)[0-9]+[\t:→])?"
_STARTS_LINE = rf"{_MARGIN}[+-]?[ \t]*(?:[#-] *)?[A-Za-z0-9_.-]+$"
_STARTS_FILE_LINE = rf"{_MARGIN}[#+-]?[A-Za-z0-9_.-]+$"
_ENDS_LINE = r"[ \t]{0,80}(?:[\x00\r\n]|\Z)(?!\s{0,80}[})\]])|[ \t]{1,80}#"
# A name that punctuation shows to be part of an expression. One that ends in a number such as a year is not.
_VARIABLE = r"^(?: ?[:=>]+ [A-Za-z_][A-Za-z0-9_]*[A-Za-z_][0-9]?(?:[,;)}]| [|=}])|=[a-z_]+[0-9]?[,)])"
_ARGUMENT = r"^[a-z]+(?:_[a-z]+)+[,)]"
# In `"token: "+name+"."` the quote after the name closes a string, so what follows it is code.
_AFTER_A_STRING = r"^[+,][A-Za-z_$][A-Za-z0-9_$.]{0,24}(?:\)[;,.)}]|\+$)"
_NEXT_PARAMETER = r"&[\w.-]{1,64}=|&amp\b"
_CONTEXT = 100


def assigned(text: str) -> Iterator[tuple[int, int, str, str]]:
    """The start and end of each secret, its name and its value. The work for each name is bounded."""
    position = 0
    for name in matches(_NAME, text, _ROUGHLY):
        if name.start() < position or not (between := compiled(_VALUE).match(text, name.end())):
            continue
        start = between.end()
        run = compiled(f"{_IN_QUOTES if between['quote'] else _UNQUOTED}{{0,{_LONGEST}}}").match(text, start)
        value = run[0] if run else ""
        if found := _secret(text[max(0, name.start() - _CONTEXT) : name.end()], between, value):
            position, value = found
            yield start, position, name[0], value
        elif len(value) == _LONGEST:
            position = start + _LONGEST // 2  # or a run of names would be judged many times over


def _secret(before: str, between: re.Match[str], run: str) -> tuple[int, str] | None:
    """The end and value of the secret, if there is one. `before` ends in the name, and `run` starts the value."""
    text, start = between.string, between.end()
    if not (form := _form(before, between)):
        return None
    value = run if between["quote"] else compiled(rf"{_NEXT_PARAMETER}|[.)}}\]]{{1,4}}$").split(run, 1)[0]
    whole = _whole(between, form)
    if form == "line" and not whole:
        form = "inline"
    if form == "environment" and not between["quote"] and searcher(_ARGUMENT)(text[start : start + len(run) + 1]):
        form = "inline"
    if between["quote"] and searcher(_AFTER_A_STRING)(run):
        return None
    if not between["quote"] and is_code(run, text[start + len(run) : start + len(run) + 1], form == "environment"):
        return None
    if is_assigned_secret(before, value):
        if len(value) == _LONGEST and (
            rest := compiled(f"(?:(?!{_NEXT_PARAMETER}){_UNQUOTED})++").match(text, start + _LONGEST)
        ):
            value += rest[0]
        return start + max(len(value), len(whole)), value
    if between["quote"] or whole:
        value = whole
    elif form == "inline" and searcher(_VARIABLE)(text[between.start() : start + len(value) + 2]):
        return None
    return (start + len(value), value) if is_chosen_password(before, value, form) else None


def _form(before: str, between: re.Match[str]) -> Form | None:
    """How the value is written, or None if what follows the name is not given to it."""
    quoted, sign = between["quote"], between["sign"] or ""
    if between["space"]:
        if searcher(_OPTION)(before):
            return "setting" if quoted else "inline"
        return "setting" if searcher(_DIRECTIVE)(before) or (quoted and searcher(_SQL)(before)) else None
    if between["argument"]:
        return "setting" if searcher(_LOOK_UP)(before) else None
    in_capitals = searcher(_ENVIRONMENT_NAME)(before)
    if between["fallback"] or (in_capitals and sign == "="):
        return "environment"
    if between["pair"] or (sign == "=" and searcher(_OPTION)(before)):
        return "setting"
    if _closes_tag(between):
        if searcher(_ELEMENT)(before) and _whole(between, "setting"):
            return "setting"
        return "inline" if sign == ">" else None
    # An indented line with an equals sign is a statement or an argument far more often than a setting.
    is_line = sign.strip() in (":", "=") and searcher(_STARTS_LINE if ":" in sign else _STARTS_FILE_LINE)(before)
    if not quoted:
        return "line" if is_line else "inline"
    is_json = sign.lstrip("\\").startswith('":')
    closed = compiled(rf"[^\x00\n]{{0,{_LONGEST}}}?{re.escape(quoted)}(?:{_ENDS_LINE})")
    return (
        "setting" if in_capitals or is_json or (is_line and closed.match(between.string, between.end())) else "literal"
    )


def _closes_tag(between: re.Match[str]) -> bool:
    sign = between["sign"] or ""
    return sign.endswith(">") and "=" not in sign


def _whole(between: re.Match[str], form: Form) -> str:
    """The value up to its closing quote, its closing tag or the end of its line. Empty if it has no such end."""
    if quote := between["quote"]:
        pattern = rf"([^\x00-\x1f{quote[-1]}]{{1,{_LONGEST}}}?){re.escape(quote)}(?!\w)"
    elif _closes_tag(between):
        pattern = rf"([^\x00-\x20<]{{1,{_LONGEST}}}+)</"
    elif between["fallback"]:
        pattern = rf"([^\x00-\x20}}]{{1,{_LONGEST}}}+)}}"
    elif form == "inline":
        return ""
    else:
        pattern = rf"""((?:(?![;&,][\w.-]{{1,32}}=)[^\x00-\x20\\"']){{1,{_LONGEST}}}+)(?<![,;])(?:{_ENDS_LINE})"""
    match = compiled(pattern).match(between.string, between.end())
    return match[1] if match else ""
