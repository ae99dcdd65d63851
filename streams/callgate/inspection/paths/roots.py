"""An argument declared as a path must stay under its roots. Nothing is looked up, so links are not followed."""

from collections.abc import Iterable, Sequence
from unicodedata import normalize
from urllib.parse import unquote

from callgate.inspection.credentials.in_text import quoted
from callgate.inspection.text_search import compiled
from callgate.records.messages import Message, message

LONGEST_PATH = 4096

_NOT_PLAIN = r"(?i)[a-z][a-z0-9+.-]+:[/\\]|file:|[a-z]:(?![/\\])|\$[a-z_]\w*(?:[/\\]|$)|\$[{(]|%\w+%[/\\]"
# Windows drops trailing dots and spaces, and some servers drop what follows a semicolon.
_PARENT_OR_DEVICE = r"(?i)(?:^|/)(?:\.\.[. ]+|\.\.;[^/]*|con|prn|nul|com[1-9]|lpt[1-9])(?:/|$)"


def check_path(value: object, roots: Sequence[str]) -> Message | None:
    """Why the path is refused, or None. It must stay inside however the tool or its platform reads it."""
    if not isinstance(value, str) or not value:
        return message("path/empty")
    if len(value) > LONGEST_PATH:
        return message("path/too-long", LONGEST_PATH)
    bases = [components(_anchored(root.replace("\\", "/"))) for root in roots]
    decoded = unquote(unquote(value))
    for reading in dict.fromkeys([value, value.strip(), decoded, normalize("NFKC", decoded)]):
        if compiled(r"[\x00-\x1f]").search(reading):
            return message("path/control-character")
        if compiled(_NOT_PLAIN).match(reading):
            return message("path/not-plain")
        windows = reading.replace("\\", "/")
        if compiled(_PARENT_OR_DEVICE).search(windows):
            return message("path/parent-or-device")
        for path in [windows] if roots and roots[0][1:2] == ":" else [windows, reading]:
            if not any(_is_under(_resolved(path, bases), base) for base in bases):
                return message("path/outside-roots", quoted(value, value), list(roots))
    return None


def components(path: str, start: Iterable[str] = ()) -> list[str]:
    """The parts, with `.` and `..` resolved. An absolute path starts with `/`; a relative one may with `..`."""
    parts = ["/"] if path.startswith("/") else list(start)
    for part in path.split("/"):
        if part != "..":
            if part and part != ".":
                parts.append(part)
        elif not parts or parts[-1] == ".." or (len(parts) == 1 and parts[0].startswith("~")):
            parts.append(part)
        elif len(parts) > 1 or not _is_anchor(parts[0]):
            parts.pop()
    return parts


def _is_anchor(part: str) -> bool:
    return part == "/" or part.startswith("~") or part[1:] == ":"


def _anchored(path: str) -> str:
    """Windows ignores case, and reads two leading slashes as another machine."""
    if path[1:2] == ":":
        return path.lower()
    return "~unc" + path.lower() if compiled("//[^/]").match(path) else path


def _resolved(path: str, bases: list[list[str]]) -> list[str]:
    path = _anchored(path)
    first = path.partition("/")[0]
    if _is_anchor(first) and not first.startswith("~$"):
        return components(path)
    base = bases[0]
    return components(path.lower() if base and base[0][1:] == ":" else path, base)


def _is_under(path: list[str], base: list[str]) -> bool:
    rest = path[len(base) :]
    escapes = bool(rest) and (rest[0] == ".." or (not base and _is_anchor(rest[0]) and not rest[0].startswith("~$")))
    return path[: len(base)] == base and not escapes
