"""What a fuzzing target is."""

import contextlib
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Target(NamedTuple):
    """`parse` takes any bytes, and may raise only `errors`. It raises nothing for its seeds."""

    parse: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    errors: tuple[type[Exception], ...]

    def __call__(self, data):
        with contextlib.suppress(*self.errors):
            self.parse(data)


TARGETS = {}


def target(seeds, *errors):
    def register(parse):
        def encoded():
            return [
                each if isinstance(each, bytes) else each.encode() for each in (seeds() if callable(seeds) else seeds)
            ]

        TARGETS[parse.__name__.replace("_", "-")] = Target(parse, encoded, errors)
        return parse

    return register


def text(data):
    """As a file's text or a JSON string reaches a parser: with no lone surrogate."""
    return data.decode(errors="replace")


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="callgate-fuzz-")


def scratch():
    return Path(_scratch().name)


def saved(data):
    file = scratch() / "input.json"
    file.write_bytes(data)
    return file
