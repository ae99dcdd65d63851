"""Values as YAML and CEL that read back as the same values, whatever they hold, and are safe to print."""

import json
import re
from decimal import Decimal
from typing import Any

WIDTH = 116

_BARE = re.compile(r"[A-Za-z_$/][\w$/.?|@-]*(?: [\w$/.?|@-]+)*", re.ASCII)
_TYPED = {"null", "true", "false"}


def quoted(text: str) -> str:
    """In double quotes, with the escapes that YAML and CEL share. Neither can spell half a surrogate pair."""
    whole = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return whole if whole.isprintable() else "".join(c if c.isprintable() else _escape(ord(c)) for c in whole)


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def flow(value: Any) -> str:
    """YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if not isinstance(value, str):
        return str(value) if isinstance(value, Decimal) else json.dumps(value)
    if _BARE.fullmatch(value) and value.lower() not in _TYPED:
        return value
    return "'" + value.replace("'", "''") + "'" if '"' in value and value.isprintable() else quoted(value)


def block(key: str, value: Any, indent: int = 0) -> list[str]:
    """A YAML mapping's entry, on one line if it fits."""
    start = f"{' ' * indent}{flow(key)}:"
    line = f"{start} {flow(value)}"
    if len(line) <= WIDTH or not value or not isinstance(value, dict | list):
        return [line]
    if isinstance(value, dict):
        return [start, *(line for name, each in value.items() for line in block(name, each, indent + 2))]
    return [start, *(line for each in value for line in item(each, indent + 2))]


def item(value: Any, indent: int = 0) -> list[str]:
    """A YAML list's item. A mapping gets a line for each key."""
    if not isinstance(value, dict) or not value:
        return [f"{' ' * indent}- {flow(value)}"]
    first, *rest = (line for key, each in value.items() for line in block(key, each, indent + 2))
    return [f"{' ' * indent}- {first.lstrip()}", *rest]


def cel(value: Any) -> str:
    """A JSON value as a CEL literal."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {cel(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(cel, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
