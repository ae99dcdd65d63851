"""The peak resident memory of `callgate worker --role gate`, as Linux reports it.

The open calls are running, ten to a run. Then runs of one call come and go at full speed: as many as there are open
calls, and on to ten times as many. Ids of the last minute's events are part of the state, so a quick run is not flat.
"""

import contextlib
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.fill import BATCH, SCOPE, Filler, Sent, kafka, runs
from benchmarks.harness import figure, main
from benchmarks.processes import temporary, worker
from callgate.client.transport.envelope import Envelope, seal_envelopes
from callgate.clock import wall_clock
from callgate.proof.outputs import VERDICTS

_AHEAD = 8 * BATCH


def send(filler: Filler, events: Iterator[Sent]) -> None:
    """Through the running gate, and never far ahead of it. It must allow every one."""
    log = filler.log
    seen = sent = log.run(log.end("verdicts", 0))
    while (envelopes := [Envelope(filler.agent, 0, *each) for each in islice(events, BATCH)]) or seen < sent:
        seal_envelopes(envelopes, filler.partition_ref.trust.deployment, wall_clock())
        log.run(log.append("events", 0, [(SCOPE.encode(), each.value(), each.seal) for each in envelopes]))
        sent += len(envelopes)
        while sent - seen > (_AHEAD if envelopes else 0):
            records = log.run(log.read("verdicts", 0, seen, wait=60))
            if not records or any(VERDICTS.read(record.value).decision != "ALLOW" for record in records):
                raise RuntimeError("the gate refused an event, or did not answer")
            seen += len(records)


def measure(quick: bool) -> list[dict]:
    calls = 2_000 if quick else 100_000
    with kafka() as broker, temporary(broker) as home:
        filler = Filler(home, wall_clock() - 1_000_000)
        with contextlib.closing(filler), worker(home, "gate") as gate:

            def peak_after(events: Iterator[Sent], count: int) -> float:
                send(filler, islice(events, count))
                status = Path(f"/proc/{gate.process.pid}/status").read_text()
                return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

            opened = peak_after(runs(wall_clock, 10, finish=False), calls // 10 * 11)
            first = peak_after(runs(wall_clock, 1), 4 * calls)
            last = peak_after(runs(wall_clock, 1), 36 * calls)
    return [
        figure(f"a gate with {calls:,} open calls", opened, "MB", 300),
        figure(f"the same after {10 * calls:,} finished runs", last, "MB", 300),
        figure(f"growth from {calls:,} to {10 * calls:,} finished runs", last / first, "times", 1.2),
    ]


if __name__ == "__main__":
    main(measure)
