"""Each interface on small and large inputs, to find what grows faster than its job."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager

from benchmarks import fill
from benchmarks.harness import against, figure, main, median, number
from benchmarks.kafka import deployment
from benchmarks.proxy import SERVER
from benchmarks.workload import POLICY, calls
from callgate.client.guard import Guard
from callgate.client.modes import BLOCKING
from callgate.log.protocol import run_now
from callgate.records.events import RunStart
from tests.mcp.support import CALLGATE, StdioClient, said
from tests.support.workers import Worker
from tests.support.world import World
from tests.web.support import Served

SIZES = {"100 B": 100, "10 KB": 10_000, "1 MB": 1_000_000}


@contextmanager
def embedded():
    with tempfile.TemporaryDirectory() as folder, closing(World(folder)) as world:
        yield world


def paid(_):
    return "paid"


def by_size(what, call, count):
    """One row: the median time of a whole guarded call at each size of its arguments."""
    times = [median(call, list(calls(max(count // (1 + size // 30_000), 5), size))) / 1000 for size in SIZES.values()]
    return figure(f"{what}: {', '.join(SIZES)}", ", ".join(map(number, times)), "ms")


def python_client(where, gate, count):
    with gate.run("bot") as run, asyncio.Runner() as loop:
        yield by_size(f"Python, {where}", lambda args: run.guard("pay", args, paid), count)

        async def pay(_):
            return "paid"

        yield by_size(f"Python async, {where}", lambda args: loop.run(run.aguard("pay", args, pay)), count)

        async def caller(each):
            for args in each:
                await run.aguard("pay", args, pay)

        async def together(callers):
            lots, start = (
                [list(calls(max(count * 20 // callers, 1) // (10 if callers == 1 else 1))) for _ in range(callers)],
                time.perf_counter(),
            )
            await asyncio.gather(*map(caller, lots))
            return sum(map(len, lots)) / (time.perf_counter() - start)

        yield against(
            f"1,000 async callers, {where}", loop.run(together(1000)), "calls/s", "one", loop.run(together(1))
        )


def over_http(world, count):
    with closing(Served(world, POLICY)) as served:
        yield from python_client("through the server", served.remote("bot", "agent"), count // 2)
        bot = served.as_("bot", "agent")
        run = f"/api/runs/{bot.post('/api/runs', json={}).json()['runId']}"

        def call(args):
            name, body = os.urandom(8).hex(), json.dumps(args)
            bot.post(f"{run}/calls", params={"tool": "pay", "id": name}, content=body).raise_for_status()
            nonce = bot.post(f"{run}/calls/{name}/claim", params={"tool": "pay"}, content=body).json()["nonce"]
            result = bot.post(f"{run}/calls/{name}/result", params={"nonce": nonce, "status": "succeeded"}, json="paid")
            result.raise_for_status()

        yield by_size("Plain HTTP: ask, claim and report", call, count // 2)


def attached(world, count):
    options = ["--policy", str(world.policy_file), "--as", "bot"]
    world.policy_file.write_text(POLICY)
    with closing(StdioClient([*CALLGATE, "proxy", *options, "--", sys.executable, "-c", SERVER], world.env)) as client:

        def proxied(args):
            assert said(client.ask("tools/call", name="pay", arguments=args)) == "paid"

        yield by_size("The MCP proxy", proxied, count)

    def hooked(args):
        event = {"session_id": "s", "tool_name": "pay", "tool_input": args, "tool_use_id": os.urandom(8).hex()}
        for more in ({"hook_event_name": "PreToolUse"}, {"hook_event_name": "PostToolUse", "tool_response": "paid"}):
            text = json.dumps(event | more)
            answer = subprocess.check_output([*CALLGATE, "hook", *options], input=text, env=world.env, text=True)
            assert not json.loads(answer or "{}")

    yield by_size("`callgate hook`, before and after, two processes", hooked, 5)


def long_run(world, length):
    gate, took = world.connect(POLICY), {}
    for count in (10, 10, length):
        start = time.perf_counter()
        with gate.run("bot") as run:
            for args in calls(count):
                run.guard("pay", args, paid)
            ending = time.perf_counter()
        assert run.artifact().status == "COMPLETED"
        took[count] = (time.perf_counter() - start) / count * 1e6
    yield against(
        f"A call in a run of {length:,}, its share of the end included",
        took[length],
        "µs",
        "a run of 10",
        took[10],
        within=1.5,
    )
    yield figure("Ending that run, with its artifact", time.perf_counter() - ending, "s")


def many_scopes(world, scopes, count):
    gate = world.connect(POLICY)
    connection, signer, guards = gate.connection, gate.admin.add_key("bot", "", ["agent"]).signer(), []
    took = []
    for total in (1, scopes):
        while len(guards) < total:
            connection.command(signer, RunStart(scope=f"team-{len(guards)}", run="r"))
            guards.append(Guard(connection, signer, f"team-{len(guards)}", "r"))

        def call(numbered):
            guard = guards[numbered[0] * 7919 % len(guards)]
            claim = run_now(guard.admit(BLOCKING, "pay", json.dumps(numbered[1]).encode(), os.urandom(8).hex()))
            run_now(guard.start(claim).report(BLOCKING, "succeeded", b'"paid"'))

        took.append(median(call, list(enumerate(calls(count * 5)))))
    yield against(f"A call among {scopes:,} scopes", took[1], "µs", "one scope", took[0], within=1.5)


def commands(entries):
    """Whole processes. The first look builds the index, and is timed apart."""
    times = {}
    for size in (entries // 10, entries):
        with embedded() as world:
            fill.fill(world.home, size, follow=True)
            world.policy_file.write_text(fill.POLICY)

            def timed(name, *words, world=world):
                start, output = time.perf_counter(), world.cli(*name.split(), *words).stdout
                times.setdefault(name if name != "runs" or words else "runs (the first look)", []).append(
                    time.perf_counter() - start
                )
                return output

            timed("runs")
            run = json.loads(timed("runs", "--json"))[0]["id"]
            timed("explain", "0", "--run", run)
            timed("receipt", "0", "--run", run)
            timed("export", "log.export", "--private")
            timed("verify", "log.export", "--key", world.home.root_public)
            timed("policy whatif", "policy.yaml")
            for name in ("policy check", "policy apply"):
                timed(name, "policy.yaml")
            for name in ("approvals", "tail ledger", "keys list", "checkpoint", "replay", "runs --stats", "freeze"):
                timed(name)
            timed("erase", run)
    for name, (small, large) in times.items():
        yield against(f"`callgate {name}` at {entries:,} entries", large, "s", "a tenth as many", small, within=11)


def measure(quick):
    count, shrink, rows = 60 if quick else 300, 10 if quick else 1, []
    for part in (
        lambda world: python_client("embedded", world.connect(POLICY), count),
        lambda world: over_http(world, count),
        lambda world: attached(world, count),
        lambda world: long_run(world, 100_000 // shrink),
        lambda world: many_scopes(world, 10_000 // shrink, count),
    ):
        with embedded() as world:
            rows += part(world)
    with fill.kafka() as broker, deployment(broker) as world, Worker(world):
        rows += python_client("on Kafka", world.connect(POLICY), count)
    return [*rows, *commands(100_000 // shrink)]


if __name__ == "__main__":
    main(measure)
