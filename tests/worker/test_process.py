"""`callgate worker` as real processes."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from benchmarks.fill import deployment, discard
from callgate import MayHaveRun, Unavailable
from callgate.errors import LedgerDamaged
from callgate.proof.outputs import ARTIFACTS, CALLS, VERDICTS
from callgate.records.events import Intent
from callgate.records.routing import partition_of
from callgate.worker import supervisor
from tests.support.broker import admin_client
from tests.support.cluster import free_ports
from tests.support.expect import hold, refused, works
from tests.support.workers import Worker
from tests.support.world import eventually
from tests.worker.support import LARGE, POLICY, SMALL, published, scrape

SCOPES = [next(f"team-{n}" for n in count() if partition_of(f"team-{n}", 2) == wanted) for wanted in range(2)]


def held_by(worker, role="gate"):
    return re.findall(rf"{role}: partitions \[(.*)\]", worker.output)[-1]


def listening(worker):
    sockets = {os.readlink(each) for each in Path(f"/proc/{worker.process.pid}/fd").iterdir()}
    rows = (line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines())
    return [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_one_worker_does_everything_and_reports_it(unserved):
    world, [port] = unserved, free_ports(1)
    before = set(world.folder.rglob("*"))
    with Worker(world, options=["--metrics-port", port]) as worker:
        assert [path.suffix for path in set(world.folder.rglob("*")) - before] == [".log"]
        gate = world.connect(POLICY, scope=SCOPES[0])
        with gate.run("bot") as run:
            works(world, run, "refund", SMALL)
            refused(world, run, "delete", SMALL, "unknown-tool")
        assert run.artifact().run_id == run.id
        waiting = gate.run("bot")
        hold(world, waiting, "refund", LARGE)
        world.send(gate, "bot", Intent(run=waiting.id, call="c", tool="slow", nonce=os.urandom(16)), b'{"order":"o"}')
        eventually(lambda: scrape(port)["callgate_unknown_outcomes"] == {("0",): 1, ("1",): 0})
        eventually(lambda: list(scrape(port)["callgate_lag_records"].values()) == [0] * 6)

        metrics = scrape(port)
        decided = Counter(verdict.decision for n in range(2) for verdict in published(world, VERDICTS, n))
        assert metrics["callgate_verdicts_total"] == {(decision,): n for decision, n in decided.items()}
        assert metrics["callgate_decision_seconds_count"] == {(): decided.total()}
        assert metrics["callgate_pending_approvals"] == {("0",): 1, ("1",): 0}
        rules = (Path(__file__).parents[2] / "deploy/prometheus/alerts.yml").read_text()
        assert set(re.findall(r"callgate_\w+", rules)) <= set(metrics)
        assert worker.stop() == 0
    assert {line.split()[2] for line in worker.output.splitlines()} == {"INFO"}
    assert worker.output.count("ready") == 1


def test_workers_join_pause_leave_and_die_under_load(unserved):
    world, stop, done = unserved, threading.Event(), Counter()

    def load(scope):
        gate = world.connect(scope=scope, timeout=30)
        for number in count():
            if stop.wait(0.02):
                return
            with contextlib.suppress(Unavailable, MayHaveRun), gate.run("bot") as run:
                world.call(run, "refund", {"order": f"{scope}/{number}", "amount": 1})
                done[scope] += 1

    def every_partition_moves():
        before = done.copy()
        eventually(lambda: all(done[scope] > before[scope] + 1 for scope in SCOPES), 40)

    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Worker(world))
        world.connect(POLICY).signer("bot")
        loads = stack.enter_context(ThreadPoolExecutor()).map(load, SCOPES)
        stack.callback(stop.set)
        every_partition_moves()
        second = stack.enter_context(Worker(world))
        assert not Path("/proc/net").exists() or listening(second) == []
        eventually(lambda: {held_by(first), held_by(second)} == {"0", "1"})
        every_partition_moves()

        # It wakes believing that it still has its partition.
        first.pause()
        eventually(lambda: held_by(second) == "0, 1", 30)
        every_partition_moves()
        first.resume()
        eventually(lambda: {held_by(first), held_by(second)} == {"0", "1"}, 30)
        assert second.stop(signal.SIGINT) == 0
        every_partition_moves()

        first.kill()
        third = stack.enter_context(Worker(world))
        every_partition_moves()
        stop.set()
        list(loads)

        orders = [effect["order"] for effect in world.effects()]
        assert len(set(orders)) == len(orders) >= done.total()
        for partition, scope in enumerate(SCOPES):
            eventually(lambda n=partition, s=scope: len({a.run_id for a in published(world, ARTIFACTS, n)}) >= done[s])
            for stream in (VERDICTS, CALLS, ARTIFACTS):
                outputs = published(world, stream, partition)
                by_number = {output.sequence: output for output in outputs}
                assert list(by_number) == list(range(len(by_number)))
                assert all(output == by_number[output.sequence] for output in outputs)
    assert "Traceback" not in first.output + second.output + third.output


def test_a_partition_that_is_busy_for_longer_than_a_session_keeps_its_place_and_holds_up_no_other(unserved):
    """The worker's first partition spins in slices, as a long catch-up or the opening of a limit does."""
    (unserved.folder / "sitecustomize.py").write_text(
        "import asyncio, time\n"
        "from callgate.ledger.writer import GateWriter\n"
        "start = GateWriter.start\n"
        "async def slow(self):\n"
        "    for pause in [6.5, *[0.02] * 5000] if self.partition_ref.partition == 0 else []:\n"
        "        time.sleep(pause)\n"
        "        await asyncio.sleep(0)\n"
        "    await start(self)\n"
        "GateWriter.start = slow\n"
    )

    async def members():
        with unserved.log() as log:
            broker = log.broker
        async with admin_client(broker) as admin:
            [response] = await admin.describe_consumer_groups([f"{unserved.prefix}.gate"])
            return [member[0] for member in response.groups[0][5]]

    with Worker(unserved, "gate", env={"PYTHONPATH": str(unserved.folder)}).start(wait=False):
        joined = eventually(lambda: asyncio.run(members()), 30)
        with unserved.log() as log:
            log.run(log.append("events", 1, [(b"", b"junk", b"")]))
            assert log.run(log.read("verdicts", 1, 0, wait=30))
        assert asyncio.run(members()) == joined


def test_a_bug_holds_up_one_partition_and_damage_stops_the_worker(monkeypatch):
    monkeypatch.setattr(supervisor, "_PAUSE_AFTER_BUG_SECONDS", 0)
    damage = LedgerDamaged("lost")

    class Failing:
        def __init__(self, partition):
            self.faults = [damage, KeyError("a bug")]

        async def run(self):
            raise self.faults.pop()

    async def scenario():
        halted = asyncio.Future()
        supervisor.Supervisor("gate", Failing, halted.set_result).assign([0])
        return await halted

    assert asyncio.run(scenario()) is damage


def test_a_worker_says_why_it_cannot_start(unserved, tmp_path_factory):
    embedded = deployment(tmp_path_factory.mktemp("embedded"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, env, message in [
            ([], {"CALLGATE_DIR": str(embedded.path)}, "embedded and needs no worker"),
            ([], {"CALLGATE_DIR": str(embedded.path / "none")}, "callgate init"),
            ([], {"CALLGATE_CREDENTIALS": str(unserved.home.admin)}, "needs a gate's credentials"),
            (["--metrics-port", taken.getsockname()[1]], {}, "cannot serve metrics"),
        ]:
            assert message in unserved.cli("worker", *options, status=2, **env).stderr
    discard(unserved.home)
    assert "has no topic" in unserved.cli("worker", status=2).stderr
