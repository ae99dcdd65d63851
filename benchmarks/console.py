"""How quickly the API answers with many calls stored, and how soon an event reaches an open stream.

The stored calls are rows written straight into the index, ten to a run, over 30 days. The run and the call that are
opened are real, in a small ledger. Times are those of HTTP on loopback, without a browser's drawing.
"""

import socket
import statistics
import tempfile
import time
from contextlib import closing

from benchmarks.harness import figure, main
from callgate.audit.index import WIDTHS
from callgate.records.times import DAY
from tests.support.world import World
from tests.web.support import Served, stream

PAGES = {
    "runs": "/api/runs",
    "runs, filters that match none": "/api/runs?scope=default&principal=bot&verdict=FAIL",
    "a run": "/api/runs/live",
    "a held call": "/api/runs/live/calls/held",
    "inbox": "/api/calls",
    "calls, a filter that matches none": "/api/calls?state=succeeded&tool=none",
    "overview of 30 days": "/api/overview?window=30d",
    "policies": "/api/policies",
}


def fill(db, calls: int, now: int) -> None:
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?1)"
    run, when = "printf('r%08d', i / 10)", f"{now - 30 * DAY} + i * {30 * DAY // calls}"
    statements = [
        f"INSERT INTO calls SELECT 'default', {run}, printf('c%08d', i), 0, 1e9 + 2 * i, 'find', 'bot', 'succeeded',"
        f" 'ALLOW', '', 'rule', {when}, {when}, -1, 0, '' FROM n",
        f"INSERT INTO entries SELECT -1, 2 * i + k, {when}, 'default', {run}, printf('c%08d', i), 'Intent', 'bot',"
        f" 'ALLOW', '', 'running', {when} FROM n, (SELECT 0 AS k UNION SELECT 1)",
        f"INSERT INTO runs SELECT 'default', {run}, 0, i, 'bot', '', '', '', {when}, {when}, 0, 10, 'COMPLETED',"
        " 'PASS', -1, -1, 22, ' RunStart Intent Result RunEnd ', 0, 'RunEnd' FROM n WHERE i % 10 = 0",
        *(
            f"INSERT OR IGNORE INTO tallies SELECT {width}, 'rule', ({when}) / {width} * {width}, 'default',"
            " 'rule' || (i % 20), 1 FROM n"
            for width in WIDTHS[:-1]
        ),
    ]
    for statement in statements:
        with db:
            db.execute(f"{numbers} {statement}", (calls,))


def timed(work) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def row(what: str, times: list[float], target: int) -> dict:
    ours = round(statistics.quantiles(times, n=20)[-1], 1)
    return figure(f"{what}, p95", ours, "ms", most=target)


def measure(quick: bool) -> list[dict]:
    calls, rows = 50_000 if quick else 1_000_000, []
    with tempfile.TemporaryDirectory() as folder, closing(World(folder)) as world, closing(Served(world)) as served:
        client, run = served.as_("dana", "approver"), served.gate.run("bot", id="live")
        for _ in range(200):
            world.call(run, "find", {"order": "o"})
        served.hold(run, id="held")
        served.settle()
        time.sleep(0.5)
        fill(served.server.watcher.history.index._db, calls, served.gate.connection.transport.now())
        for what, path in PAGES.items():
            times = [timed(lambda path=path: client.get(path).raise_for_status()) for _ in range(20)]
            rows.append(row(f"{what} ({calls:,} calls)", times, 100))

        after = served.server.watcher.state(0).size - 1
        with stream(client, f"/api/runs/live/events?after={after}") as messages, socket.socket() as slow:

            def signed() -> None:
                world.call(run, "find", {"order": "o"})
                next(data for name, _, data in messages if name == "event" and data["type"] == "TOOL_RESULT")

            rows.append(row("from a call to its event on a stream", [timed(signed) for _ in range(20)], 250))
            # With small buffers at both ends, the run so far is enough to stall this stream.
            served.server._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            slow.connect(("127.0.0.1", served.server.port))
            headers = f"Host: localhost\r\nAuthorization: {client.headers['authorization']}\r\n\r\n"
            slow.sendall(f"GET /api/runs/live/events HTTP/1.1\r\n{headers}".encode())
            rows.append(row("the same beside a reader that never reads", [timed(signed) for _ in range(20)], 250))
    return rows


if __name__ == "__main__":
    main(measure)
