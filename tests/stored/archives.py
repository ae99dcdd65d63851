"""Opening the full sample of each format, which `write.py` made."""

import sqlite3
import tarfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from callgate.ledger.reader import LedgerReader
from callgate.proof.trust import PartitionRef
from callgate.records.versions import FORMAT
from tests.support.world import World

FORMATS = range(1, FORMAT + 1)


@contextmanager
def opened(number, folder):
    with tarfile.open(Path(__file__).with_name(f"format-{number}-full.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    # Otherwise these would pass their retention some days after the sample was written, and a gate would delete them.
    with closing(sqlite3.connect(folder / "state/log.db", isolation_level=None)) as log:
        for topic in ("verdicts", "calls"):
            log.execute(f"UPDATE {topic} SET time = ?", (int(time.time()),))
    with closing(World(folder)) as world:
        yield world


def stored_entries(world):
    """The ledger as it is. A gate would first add the deadlines that have come since it was written."""
    with world.log() as log:
        reader = LedgerReader(log, PartitionRef(world.home.credentials().trust(), 0))
        return [decoded for block in reader.blocks() for decoded in log.run(reader.decoded_entries(block))]
