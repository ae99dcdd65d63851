"""A guarded call on SQLite beside its two bare commits, and how long a process takes to start."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from operator import sub
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import figure, main, median, percentile, timings
from benchmarks.workload import POLICY, calls
from callgate.log.sqlite.database import Database
from tests.support.world import World


def bare_commits(folder):
    """Two durable transactions of one row each, of about the size that a step writes."""
    db = sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)
    db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS t (value BLOB)")

    def twice(_):
        for _ in range(2):
            db.execute("INSERT INTO t VALUES (?)", (os.urandom(1500),))

    return twice


def with_commits(work, inputs):
    """Microseconds for each input, and how many of them SQLite's COMMIT took."""
    spent, execute = [], Database.execute

    def timed(self, sql, *values):
        if sql != "COMMIT":
            return execute(self, sql, *values)
        start = time.perf_counter()
        cursor = execute(self, sql)
        spent[-1] += (time.perf_counter() - start) * 1e6
        return cursor

    with patch.object(Database, "execute", timed):
        return timings(lambda each: spent.append(0) or work(each), inputs), spent


def measure(quick):
    count, rounds = 500, 2 if quick else 10
    with tempfile.TemporaryDirectory() as folder, closing(World(folder)) as world:
        gate, twice = world.connect(POLICY), bare_commits(folder)

        @gate.tool
        def pay(order: str, customer: str, amount: int, url: str, note: str) -> str:
            return "paid"

        ours, own, bare = [], [], []
        with gate.run("bot") as run:
            for seed in range(rounds):
                whole, committing = with_commits(lambda args: pay(**args), list(calls(count, seed=seed)))
                ours, own = ours + whole, own + committing
                bare += timings(twice, range(count))
            blocks, start = gate.connection.log.run(gate.connection.log.end("ledger", 0)), time.perf_counter()
            with ThreadPoolExecutor(64) as pool:
                list(pool.map(lambda args: run.call(pay, args), calls(count * rounds)))
            rate = count * rounds / (time.perf_counter() - start)
            commits = (gate.connection.log.run(gate.connection.log.end("ledger", 0)) - blocks) / (count * rounds)
    call, commit = percentile(ours, 0.5), percentile(bare, 0.5)
    return [
        figure("A guarded call, embedded, p50", call, "µs"),
        figure("The same, beyond its own two commits", percentile(list(map(sub, ours, own)), 0.5), "µs", most=500),
        figure("The same, beyond two bare commits", call - commit, "µs"),
        figure("Commits for each call of 64 threads", commits, "commits", most=1),
        figure("Guarded calls from 64 threads", rate, "calls/s"),
        _start("`import callgate`", ["-c", "import callgate"], 150),
        _start("`callgate --help`", ["-m", "callgate", "--help"], 300),
        _start("`import callgate; callgate.connect()`", ["-c", "import callgate; callgate.connect()"], None),
    ]


def _start(what, arguments, most):
    def run(_):
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    return figure(f"{what}, with Python's own start", median(run, range(9)) / 1000, "ms", most=most)


if __name__ == "__main__":
    main(measure)
