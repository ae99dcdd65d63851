"""A real worker on a real broker: verdicts a second beside OPA and Cerbos, and round trips beside a bare echo."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager

from benchmarks.fill import kafka
from benchmarks.harness import against, cpu_seconds, figure, main, percentile, timings
from benchmarks.peers import servers
from benchmarks.workload import POLICY, calls
from callgate.client.modes import BLOCKING
from callgate.client.transport.envelope import seal_envelopes
from callgate.clock import wall_clock
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import create_topics, delete_topics
from callgate.log.protocol import run_now
from callgate.log.search import at
from callgate.proof.outputs import VERDICTS
from callgate.records.events import Intent
from tests.support.workers import Worker
from tests.support.world import World, eventually


class Load:
    """Intents, signed beforehand so that the load costs the gate's neighbour little."""

    def __init__(self, world):
        world.apply(POLICY)
        self.world, self.gate = world, world.connect()

    def messages(self, count, batch, claims=True):
        """A principal's open calls are bounded, so each lot has a scope of its own."""
        gate = self.world.connect(scope=f"s-{os.urandom(4).hex()}")
        with gate, gate.run("bot", keep_open=True) as run:
            connection, signer = gate.connection, gate.signer("bot")
            where = {"scope": gate.scope, "run": run.id, "tool": "pay"}
            events = (Intent(**where, call=os.urandom(12).hex(), nonce=os.urandom(16 * claims)) for _ in range(count))
            envelopes = [
                connection.envelope(signer, e, json.dumps(a).encode())
                for e, a in zip(events, calls(count), strict=True)
            ]
            for start in range(0, count, batch):
                seal_envelopes(envelopes[start : start + batch], connection.trust.deployment, wall_clock())
        return [(each.event.scope.encode(), each.value(), each.seal) for each in envelopes]


async def drain(log, messages):
    """Seconds from the first append until the last verdict can be read."""
    last, start = await log.end("verdicts", 0) + len(messages) - 1, time.perf_counter()
    await log.append("events", 0, messages)
    while await log.end("verdicts", 0) <= last:  # noqa: ASYNC110 (reading them all would load the gate's neighbour)
        await asyncio.sleep(0.01)
    seconds = time.perf_counter() - start
    assert VERDICTS.read((await at(log, "verdicts", 0, last)).value).decision == "ALLOW"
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
def deployment(broker):
    """With no processor running."""
    with tempfile.TemporaryDirectory() as folder, closing(World(folder, broker)) as world:
        world.stop()
        yield world


def warm_up(broker, count, rounds):
    """A new JVM compiles the broker's code over its first thousands of requests, partly on the gate's core."""
    with deployment(broker) as world, Worker(world, "gate"), world.log() as log:
        load = Load(world)
        for _ in range(rounds):
            log.run(round_trips(log, load.messages(count // 5, 1), 1000, 1))
            log.run(drain(log, load.messages(count, 128)))


def measure(quick):
    count, rounds, seconds = (20_000, 1, 2) if quick else (50_000, 3, 5)
    with kafka() as broker:
        warm_up(broker, count, rounds)
        with deployment(broker) as world, Worker(world, "gate") as worker, world.log() as log:
            load = Load(world)
            log.run(drain(log, load.messages(count, 128)))  # warms the worker
            asked, _ = _rate(worker, log, rounds, lambda: load.messages(count, 128, claims=False))
            batched, batched_cpu = _rate(worker, log, rounds, lambda: load.messages(count, 128))
            single, single_cpu = _rate(worker, log, rounds, lambda: load.messages(count // 2, 1))
            worker.stop()
            followers = [_follower(world, log, role, batched) for role in ("correlator", "assurance")]
        with deployment(broker) as world, Worker(world, "gate"), world.log() as log:
            load = Load(world)
            latency = _latency(load, log, rounds * 2) + _loaded_latency(load, log, batched / 2, seconds)

    what, each = "Durable verdicts from one gate core, batching clients", "The same with a signature on every intent"
    return [
        figure("Intents that only ask, batching clients", asked, "calls/s", least=20_000),
        against(what, batched, "calls/s", "OPA, no decision log", servers.opa(seconds), times=2),
        against(what, batched, "calls/s", "OPA, no request log either", servers.opa(seconds, quiet=True), times=2),
        against(what, batched, "calls/s", "Cerbos, no audit log", servers.cerbos(seconds), times=2),
        against(each, single, "calls/s", "OPA with its decision log", servers.opa(seconds, decisions=True), times=1.5),
        figure("The gate's CPU for each intent, batching clients", batched_cpu, "µs"),
        figure("The gate's CPU for each intent, a signature on each", single_cpu, "µs"),
        *latency,
        *followers,
    ]


def _rate(worker, log, rounds, make):
    """Verdicts a second, and the gate's CPU for each in microseconds."""
    os.sched_setaffinity(worker.process.pid, {0})
    count = taken = spent = 0
    for _ in range(rounds):
        messages, before = make(), cpu_seconds(worker.process.pid)
        taken += log.run(drain(log, messages))
        count, spent = count + len(messages), spent + cpu_seconds(worker.process.pid) - before
    return count / taken, spent / count * 1e6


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
