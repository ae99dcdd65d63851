"""A real worker on a real broker: verdicts a second beside OPA and Cerbos, and round trips beside a bare echo."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks.harness import against, cpu_seconds, figure, main, percentile, timings
from benchmarks.peers import servers
from benchmarks.workload import POLICY, calls
from callgate.client.modes import BLOCKING
from callgate.client.transport import seal_letters
from callgate.log.kafka import KafkaLog
from callgate.log.protocol import run_now
from callgate.log.search import at
from callgate.log.topics import create_topics, delete_topics
from callgate.processors.fold import VERDICTS
from callgate.records.events import Intent
from callgate.worker.clock import wall_clock
from tests.support.cluster import FULL_SPEED, LocalCluster
from tests.support.workers import Worker
from tests.support.world import World, eventually


class Load:
    """Intents that claim, signed beforehand so that the load costs the gate's neighbour little."""

    def __init__(self, world):
        world.apply(POLICY)
        self.world, self.gate = world, world.connect()

    def messages(self, count, batch):
        """A principal's open calls are bounded, so each lot has a scope of its own."""
        gate = self.world.connect(scope=f"s-{os.urandom(4).hex()}")
        with gate, gate.run("bot", keep_open=True) as run:
            connection, signer = gate.connection, gate.signer("bot")
            where = {"scope": gate.scope, "run": run.id, "tool": "pay"}
            events = (Intent(**where, call=os.urandom(12).hex(), nonce=os.urandom(16)) for _ in range(count))
            letters = [
                connection.letter(signer, e, json.dumps(a).encode()) for e, a in zip(events, calls(count), strict=True)
            ]
            for start in range(0, count, batch):
                seal_letters(letters[start : start + batch], connection.trust.deployment, wall_clock())
        return [(each.event.scope.encode(), each.value(), each.seal) for each in letters]


async def drain(log, messages):
    """Seconds from the first append until the last verdict can be read."""
    last, start = await log.end("verdicts", 0) + len(messages) - 1, time.perf_counter()
    await log.append("events", 0, messages)
    while await log.end("verdicts", 0) <= last:  # noqa: ASYNC110 (reading them all would load the gate's neighbour)
        await asyncio.sleep(0.01)
    seconds = time.perf_counter() - start
    assert VERDICTS.read((await at(log, "verdicts", 0, last)).value).state == "running"
    return seconds


async def round_trips(log, messages, rate, batch):
    """Open loop: each batch is due at its time whatever the answers do, and latency counts from then."""
    first, start, samples = await log.end("verdicts", 0), time.perf_counter() + 0.05, []

    def due(number):
        return start + number // batch * batch / rate

    async def send():
        sent = 0
        while sent < len(messages):
            # The loop's timers are a millisecond coarse, so the last stretch is spun.
            await asyncio.sleep(max(due(sent) - time.perf_counter() - 0.002, 0))
            ready = min((int((time.perf_counter() - start) * rate / batch + 1)) * batch, len(messages))
            if time.perf_counter() >= start and ready > sent:
                await log.append("events", 0, messages[sent:ready])
                sent = ready

    sender = asyncio.create_task(send())
    while len(samples) < len(messages):
        records, now = await log.read("verdicts", 0, first + len(samples), 5), time.perf_counter()
        samples += [(now - due(record.offset - first)) * 1000 for record in records]
    await sender
    return samples


@contextmanager
def echo(log):
    bare = KafkaLog(log.broker, f"{log.prefix}-echo")
    bare.run(create_topics(bare.broker, bare.prefix, 1))
    command = [sys.executable, "-m", "benchmarks.peers.echo", bare.broker.address, bare.prefix]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield bare
        finally:
            process.kill()
            bare.run(delete_topics(bare.broker, bare.prefix))


@contextmanager
def deployment():
    """On a broker of its own, with the JVM's usual settings, unless CALLGATE_TEST_BROKER names one."""
    with ExitStack() as stack:
        address = os.environ.get("CALLGATE_TEST_BROKER") or stack.enter_context(LocalCluster(jvm=FULL_SPEED)).address
        world = stack.enter_context(closing(World(stack.enter_context(tempfile.TemporaryDirectory()), address)))
        world.stop()
        yield world


def measure(quick):
    count, rounds, seconds = (20_000, 1, 2) if quick else (100_000, 3, 10)
    with deployment() as world, Worker(world, "gate") as worker, world.log() as log:
        load = Load(world)
        log.run(drain(log, load.messages(count, 128)))
        rows = _latency(load, log, rounds * 2)

        os.sched_setaffinity(worker.process.pid, {0})
        rates = {}
        for batch, size in ((128, count), (1, count // 2)):
            taken, spent = 0, 0
            for _ in range(rounds):
                messages, before = load.messages(size, batch), cpu_seconds(worker.process.pid)
                taken += log.run(drain(log, messages))
                spent += cpu_seconds(worker.process.pid) - before
            rates[batch] = rounds * size / taken
            how = "batching clients" if batch > 1 else "a signature on each"
            rows.append(figure(f"The gate's CPU for each intent, {how}", spent / rounds / size * 1e6, "µs"))
        os.sched_setaffinity(worker.process.pid, os.sched_getaffinity(0))
        rows += _loaded_latency(load, log, rates[128] / 2, seconds)
        worker.stop()
        rows += [_follower(world, log, role, rates[128]) for role in ("correlator", "assurance")]

    what = "Durable verdicts from one gate core, batching clients"
    return [
        figure(what, rates[128], "calls/s", least=20_000),
        against(what, rates[128], "calls/s", "OPA, no decision log", servers.opa(seconds, False), times=2),
        against(what, rates[128], "calls/s", "Cerbos, no audit log", servers.cerbos(seconds), times=2),
        against(
            "The same with a signature on every intent",
            rates[1],
            "calls/s",
            "OPA with its log",
            servers.opa(seconds, True),
            times=1.5,
        ),
        *rows,
    ]


def _compare(what, ours, bare):
    return [
        against(
            f"{what}, p{share}",
            percentile(ours, share / 100),
            "ms",
            "a bare echo",
            percentile(bare, share / 100),
            within=most,
        )
        for share, most in ((50, 1.5), (99, 3))
    ]


def _latency(load, log, rounds):
    ours, bare = [], []
    with echo(log) as other:
        for warm in range(rounds + 2):  # the first rounds warm the JVM
            messages = load.messages(400, 1)
            ours += log.run(round_trips(log, messages, 200, 1)) * (warm > 1)
            bare += other.run(round_trips(other, messages, 200, 1)) * (warm > 1)
    with load.gate.run("bot", keep_open=True) as run:
        guard, payloads = run_now(run.open(BLOCKING)), [json.dumps(args).encode() for args in calls(500)]
        client = timings(lambda args: run_now(guard.admit(BLOCKING, "pay", args, os.urandom(8).hex())), payloads)
    what = "The same from the Python client, which signs and verifies, p50"
    return [
        *_compare("Kafka round trip, idle", ours, bare),
        against(what, percentile(client, 0.5) / 1000, "ms", "a bare echo", percentile(bare, 0.5), within=2),
    ]


def _loaded_latency(load, log, rate, seconds):
    messages = load.messages(int(rate * seconds), 32)
    ours = log.run(round_trips(log, messages, rate, 32))
    with echo(log) as other:
        other.run(round_trips(other, messages[:5000], rate, 32))
        bare = other.run(round_trips(other, messages, rate, 32))
    return _compare(f"Kafka round trip at half load ({rate:,.0f}/s)", ours, bare)


def _follower(world, log, role, gate_rate):
    """It starts on the whole ledger so far. A run ends last, so its artifact shows that all was read."""
    topic = "calls" if role == "correlator" else "artifacts"
    with Worker(world, "gate"), world.connect().run("bot") as run:
        world.call(run, "pay", next(calls(1)))
    entries, key = log.run(log.end("verdicts", 0)), f"default/{run.id}".encode()

    def done():
        last = log.run(at(log, topic, 0, max(log.run(log.end(topic, 0)) - 1, 0)))
        return last and last.key == key

    worker = Worker(world, role).start(wait=False)
    with worker:
        start = time.perf_counter()
        eventually(done, 600)
        rate = entries / (time.perf_counter() - start)
    return against(f"The {role} catching up, its start included", rate, "entries/s", "the gate", gate_rate, times=1)


if __name__ == "__main__":
    main(measure)
