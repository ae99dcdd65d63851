"""The rules for names and scopes, and run ids that carry the time at which they were made."""

import re

MAX_NAME = 256


def is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable()


SCOPE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}")


# An id that says when it was made can start a run only then, so the gate can forget it once the run has ended.
_DATED = re.compile(r"run-([0-9a-f]{12})[0-9a-f]{12}")


def dated_run_id(now: int, random: bytes) -> str:
    return f"run-{now // 1000:012x}{random[:6].hex()}"


def date_of(run: str) -> int | None:
    """Return the time in a dated run id, or None for an id of any other form."""
    found = _DATED.fullmatch(run)
    return int(found[1], 16) * 1000 if found else None
