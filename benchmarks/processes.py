"""What the benchmarks of real worker processes share."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.fill import deployment, discard
from callgate.cli.output import table
from callgate.client.home import Home
from tests.support.workers import Worker

Row = dict[str, Any]


@contextlib.contextmanager
def temporary(broker: str | None, partitions: int = 1) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as folder:
        home = deployment(folder, broker, partitions)
        try:
            yield home
        finally:
            discard(home)


def worker(home: Home, *roles: str) -> Worker:
    return Worker(SimpleNamespace(folder=Path(home.path), env={**os.environ, "CALLGATE_DIR": str(home.path)}), *roles)


def row(what: str, ours: float, unit: str, target: float) -> Row:
    return {"what": what, "ours": round(ours, 2), "unit": unit, "target": target, "met": ours <= target}


def main(measure: Callable[..., list[Row]], **options: dict[str, Any]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true")
    for name, how in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **how)
    rows = measure(**vars(parser.parse_args()))
    table([name.upper() for name in rows[0]], [list(each.values()) for each in rows])
