"""What the benchmarks of real worker processes share."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from benchmarks.fill import deployment, discard
from callgate.client.state_directory import StateDirectory
from tests.support.workers import Worker


@contextlib.contextmanager
def temporary(broker: str | None, partitions: int = 1) -> Iterator[StateDirectory]:
    with tempfile.TemporaryDirectory() as folder:
        home = deployment(folder, broker, partitions)
        try:
            yield home
        finally:
            discard(home)


def worker(home: StateDirectory, *roles: str) -> Worker:
    return Worker(SimpleNamespace(folder=Path(home.path), env={**os.environ, "CALLGATE_DIR": str(home.path)}), *roles)
