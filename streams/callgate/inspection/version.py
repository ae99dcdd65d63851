"""Names the inspection that found something, so that a later check can tell drift from a dishonest gate.

What inspection finds depends on our own code, on Python (its Unicode tables, addresses and patterns) and on the parsers
that it used. So a version is our number followed by each of those, such as `2 python/3.12.3 sqlglot/30.5.0`.
"""

import sys
from functools import cache

from callgate.records.versions import INSPECTION

_PYTHON = ".".join(map(str, sys.version_info[:3]))

# The version of an inspection that needed no parser.
PLAIN = f"{INSPECTION} python/{_PYTHON}"

# The packages that each check parses with.
PARSERS = {
    "private-url": ("ada-url",),
    "url": ("ada-url",),
    "shell": ("tree-sitter", "tree-sitter-bash"),
    "sql": ("sqlglot",),
}


@cache
def version_of(checks: frozenset[str]) -> str:
    """Give the version of an inspection that ran these checks."""
    packages = sorted({package for check in checks for package in PARSERS.get(check, ())})
    return " ".join([PLAIN, *map(_installed, packages)])


def is_this_version(version: str) -> bool:
    """Say whether everything that a recorded version names is the same here."""
    everything = version_of(frozenset(PARSERS)).split()
    return all(part in everything for part in version.split())


@cache
def _installed(package: str) -> str:
    from importlib.metadata import version  # It is slow to import, and most calls need no parser.

    return f"{package}/{version(package)}"
