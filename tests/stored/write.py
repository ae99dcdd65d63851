"""Writes a format's sample: `python -m tests.stored.write tests/stored/format-N-full.tar.xz`.

The version of callgate that this Python imports is the one that writes. A sample that was released is never rewritten.
"""

import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.stored.sample import DAY, Sample
from tests.stored.scenarios import admission, calls, changed, clock, contracts, facts, inspection, left, rules, runs

# These may move the clock on. They start far enough in the past to end before the present.
PAST = (admission.play, calls.play, runs.play, rules.play, facts.play, contracts.play)
# These run by the machine's clock, so they may use the command line.
PRESENT = (changed.play, clock.play, inspection.play, left.play)

EXPORTS = {"private.export": ["--private"], "public.export": [], "scope.export": ["--private", "--scope", "left"]}
RECEIPTS = {"granted.receipt": "paid", "held.receipt": "one-vote", "refused.receipt": "too-much"}


def write(folder):
    with closing(Sample(folder, ahead=-200 * DAY)) as sample:
        for play in PAST:
            play(sample)
        assert sample.ahead < 0, "the scenarios have run into the future"
        sample.set_clock(0)
        sample.cli("checkpoint", "earlier-heads.json")
        for play in PRESENT:
            play(sample)
        sample.cli("checkpoint", "heads.json")
        for name, options in EXPORTS.items():
            sample.cli("export", name, *options)
        for name, call in RECEIPTS.items():
            (folder / name).write_text(sample.cli("receipt", call, "--scope", "left"))
    expire_events(folder / "state/log.db")


def expire_events(path):
    """Leave of `events` what retention would: its end. Its records hold payloads as they were before masking."""
    with closing(sqlite3.connect(path, isolation_level=None)) as log:
        log.execute("DELETE FROM events WHERE position < (SELECT max(position) FROM events)")
        log.execute("UPDATE events SET time = 0, key = NULL, seal = NULL, value = NULL")
        log.execute("VACUUM")


def stored(member):
    """Lock files and the index are made again when they are needed."""
    if member.name.endswith("-lock") or Path(member.name).name.startswith("index"):
        return None
    return member.replace(uname="", gname="", uid=0, gid=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        # The log and the exports hold the same signatures, too far apart for gzip to notice.
        with tarfile.open(sys.argv[1], "x:xz") as archive:
            for part in sorted(Path(name).iterdir()):
                archive.add(part, part.name, filter=stored)
