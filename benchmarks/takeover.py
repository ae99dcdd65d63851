"""The longest that a partition goes without a verdict when one of two workers is killed, stops or joins."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Event

from benchmarks.fill import kafka
from benchmarks.harness import figure, main
from benchmarks.processes import temporary, worker
from callgate.client.connection import open_log
from callgate.client.state_directory import StateDirectory

PARTITIONS = 2


def longest_silence(home: StateDirectory, act: Callable[[], object]) -> float:
    """Any record gets a verdict, so the probe is an empty one, sent again as soon as it is answered."""
    log, done = open_log(home.credentials()), Event()

    def probe(partition: int) -> float:
        times = [time.monotonic()]
        while True:
            is_last = done.wait(0.01)
            end = log.run(log.end("verdicts", partition))
            log.run(log.append("events", partition, [(b"", b"", b"")]))
            if not log.run(log.read("verdicts", partition, end, wait=60)):
                raise RuntimeError(f"partition {partition} got no verdict for a minute")
            times.append(time.monotonic())
            if is_last:
                return max(later - earlier for earlier, later in pairwise(times))

    with ThreadPoolExecutor() as pool:
        silences = pool.map(probe, range(PARTITIONS))
        try:
            time.sleep(0.5)
            act()
        finally:
            done.set()
        return max(silences)


def measure(quick: bool) -> list[dict]:
    joins, kills, stops = [], [], []
    with kafka() as broker, temporary(broker, PARTITIONS) as home, worker(home):
        for _ in range(1 if quick else 5):
            with contextlib.ExitStack() as stack:
                for how, found in (("kill", kills), ("stop", stops)):
                    other = worker(home)
                    joins.append(longest_silence(home, lambda other=other: stack.enter_context(other)))
                    found.append(longest_silence(home, getattr(other, how)))
    return [
        figure("without verdicts after a worker is killed, worst", max(kills), "s", 12),
        figure("without verdicts after a clean stop, worst", max(stops), "s", 6),
        figure("without verdicts when a worker joins, worst", max(joins), "s", 6),
    ]


if __name__ == "__main__":
    main(measure)
