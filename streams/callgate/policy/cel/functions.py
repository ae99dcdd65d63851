"""The helpers that conditions use on text and values. Each takes time linear in its input."""

import json
import re
from hashlib import sha256
from typing import Any

from callgate.policy.cel.shapes import EvaluationError

MAX_TOKEN = 2048

# A token ends where what follows could not be more of the same address, path, number or name.
_GLUE = r"\w@/\\=&%+~#$\-\u0300-\u036f\u00ad\u200b-\u200d\u2060"
_SOFT = r".,:;!?'\u2019*"
_GOES_ON = re.compile(rf"[{_GLUE}]|[.:!?'\u2019*]{{1,8}}[{_GLUE}]|(?<=\d),\d")
_POSSESSIVE = re.compile(rf"['\u2019]s(?![{_GLUE}]|[{_SOFT}][{_GLUE}])")
_CAME_BEFORE = re.compile(rf"(?![$#](?![{_GLUE}]))[{_GLUE}]|[.!?'\u2019*]{{1,8}}[{_GLUE}]|\.|(?<=\d)[,:]\d")

_LABELS = r"[\w-]++(?:[.\u3002\uff0e\uff61][\w-]++)"
_ADDRESSES = re.compile(
    rf"""(?P<url>(?<![a-z0-9+.-])[0-9+.-]*+(?P<schemed>(?:[a-z][a-z0-9+.-]*+://|(?:https?|wss?|ftp):|//[^\s/@]++@)[^\s<>"`]++))
    |(?P<email>(?<![\w.+%'-])[\w.+%'-]++@{_LABELS}++)
    |(?P<bare>(?<![\w-])(?P<name>{_LABELS}++)(?::[0-9]++)?(?:[/?#][^\s<>"`]*+)?)""",
    re.VERBOSE | re.IGNORECASE,
)
_INNER_URL = re.compile(r"(?<=[(\[,;|'])(?=https?://)", re.IGNORECASE)
_EMAIL = re.compile(rf"(?<![\w.+%'-])[.']*+([\w.+%'-]++@{_LABELS}++)")
_IS_HOST = re.compile(r"(?:^[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[.\u3002\uff0e\uff61](?:[^\W\d_]{2,63}|xn--[\w-]{1,59}))$")


def mentions(text: str, token: str) -> bool:
    """Whether the token stands in the text as a whole, and not as a part of a longer address, number or word."""
    if len(token) > MAX_TOKEN or token != token.strip() or not any(map(str.isalnum, token)):
        return False
    start = text.find(token)
    for _ in range(1000 + len(text) // 64):
        if start < 0:
            return False
        end = start + len(token)
        backwards = text[max(0, start - 10) : start + 1][::-1]
        if not _CAME_BEFORE.match(backwards, 1) and (not _GOES_ON.match(text, end) or _POSSESSIVE.match(text, end)):
            return True
        start = text.find(token, start + 1)
    raise EvaluationError("cel/many-tokens")


def urls(text: str) -> list[str]:
    """URLs as they are written, with bare forms such as www.example.com/a, in order and without repeats."""
    found: dict[str, None] = {}
    for match in _ADDRESSES.finditer(text):
        if match["schemed"] or (match["bare"] and _IS_HOST.search(match["name"].rstrip("_-"))):
            for url in _INNER_URL.split(match["schemed"] or match["bare"]):
                found[url.rstrip(".,:;!?')]}([|*_\u2019\u201d").lstrip("_")] = None
    return list(found)


def host(url: str) -> str:
    """The host that a browser would reach, in lower case and punycode."""
    from ada_url import URL

    schemed = re.match(r"\s*(?:[a-z][a-z0-9+.-]*://|(?:https?|wss?|ftp):)", url, re.IGNORECASE)
    try:
        name: str = URL(url if schemed else f"http://{url}").hostname
    except ValueError:
        raise EvaluationError("cel/bad-url") from None
    return name.lower().removesuffix(".")


def hosts(text: str) -> list[str]:
    """What cannot be parsed stands for itself, so that it is on no list of hosts."""
    found: dict[str, None] = {}
    for url in urls(text):
        try:
            found[host(url)] = None
        except EvaluationError:
            found[url] = None
    return list(found)


def emails(text: str) -> list[str]:
    return list(dict.fromkeys(_EMAIL.findall(text))) if "@" in text else []


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def canonical(value: Any) -> bytes:
    """Compact UTF-8 JSON with sorted keys, in which 1.0 is 1."""
    try:
        plain = _whole_numbers(value)
        return json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError):
        raise EvaluationError("cel/not-json") from None


def digest(value: Any) -> str:
    return sha256(canonical(value)).hexdigest()
