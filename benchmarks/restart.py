"""From starting a process to its first verdict, on ledgers of finished runs at 1,000 entries a second.

On Kafka it is a whole worker on an empty disk, whose correlator and assurance have the entire ledger still to read.
Embedded, it is a new interpreter, imports included. Ten million entries take about 7 GB and a quarter of an hour.
"""

import subprocess
import sys
import time
from statistics import median

import callgate
from benchmarks.fill import AGENT, SCOPE, fill, kafka
from benchmarks.harness import figure, main
from benchmarks.processes import temporary, worker
from callgate.client.modes import BLOCKING
from callgate.log.protocol import run_now

FIRST_VERDICT = f"""
import os, sys, callgate
callgate.connect(directory=sys.argv[1]).run({AGENT!r}).__enter__()
os._exit(0)
"""


def on_kafka(broker: str, entries: int) -> float:
    with temporary(broker) as home:
        fill(home, entries, lean=True)
        with callgate.connect(credentials=home.key_file(SCOPE, AGENT), timeout=30) as gate:
            began = time.monotonic()
            with worker(home).start(wait=False):
                run_now(gate.run().open(BLOCKING))
                return time.monotonic() - began


def embedded(entries: int) -> float:
    with temporary(None) as home:
        fill(home, entries, lean=True)
        times = []
        for _ in range(5):
            began = time.monotonic()
            subprocess.run([sys.executable, "-c", FIRST_VERDICT, home.path], check=True)
            times.append(time.monotonic() - began)
        return median(times)


def measure(quick: bool) -> list[dict]:
    sizes = [5_000, 50_000] if quick else [1_000_000, 10_000_000]
    size = 50_000 if quick else 1_000_000
    with kafka() as broker:
        rows = [figure(f"a new worker's first verdict, {n:,} entries", on_kafka(broker, n), "s", 5) for n in sizes]
    return [*rows, figure(f"a new embedded process's first verdict, {size:,} entries", embedded(size), "s", 0.5)]


if __name__ == "__main__":
    main(measure)
