"""Printing. Text from agents and tools must not be able to move the cursor, hide itself or forge a line."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from callgate.errors import PolicyError


def visible(text: object) -> str:
    """One line, with every control, invisible or direction character written out."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(*parts: object) -> None:
    print(*map(visible, parts), flush=True)


def say_lines(text: str) -> None:
    """Print several lines. Use it only where the line breaks are ours, and not an agent's or a tool's."""
    print("\n".join(map(visible, text.split("\n"))), flush=True)


def complain(text: str) -> None:
    print("\n".join(map(visible, text.split("\n"))), file=sys.stderr)


def log_to_stderr(prefix: str = "") -> None:
    """Print callgate's log on standard error, with each message escaped to one line."""
    import logging

    class Visible(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return prefix + visible(record.getMessage())

    handler, logger = logging.StreamHandler(), logging.getLogger("callgate")
    handler.setFormatter(Visible())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def say_json(value: Any, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2), flush=True)


@contextmanager
def problems_as_json(as_json: bool) -> Iterator[None]:
    """With `--json`, print the problems of a policy that does not load as JSON, and exit with 2."""
    try:
        yield
    except PolicyError as error:
        if not as_json:
            raise
        say_json({"ok": False, "problems": [vars(problem) for problem in error.problems]})
        raise typer.Exit(2) from None


def compact(value: Any, width: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if width is None or len(text) <= width else f"{text[:width]}… ({len(text)} characters)"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never wrapped or cut, so that an id can be copied whole."""
    lines = [list(headings), *([visible(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
