"""What the stdio proxy adds to a call on the embedded log, beside the same server reached directly."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.embedded import with_commits
from benchmarks.harness import figure, main, percentile, timings
from benchmarks.workload import POLICY, calls
from tests.mcp.support import CALLGATE, StdioClient, said
from tests.support.world import World

SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"content": [{"type": "text", "text": "paid"}]}
    if message["method"] == "tools/list":
        result = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def measure(quick: bool) -> list[dict]:
    count, rounds = 300, 2 if quick else 10
    with tempfile.TemporaryDirectory() as folder, closing(World(folder)) as world, closing(_beside(folder)) as own:
        world.policy_file.write_text(POLICY)
        server = [sys.executable, "-c", SERVER]
        proxy = [*CALLGATE, "proxy", "--policy", str(world.policy_file), "--as", "bot", "--", *server]
        direct, proxied, local, committing = [], [], [], []
        run = own.connect(POLICY).run("bot")
        with closing(StdioClient(server, world.env)) as plain, closing(StdioClient(proxy, world.env)) as guarded:
            for seed in range(rounds):
                direct += timings(_caller(plain), list(calls(count, seed=seed)))
                proxied += timings(_caller(guarded), list(calls(count, seed=seed)))
                whole, spent = with_commits(lambda args: run.guard("pay", args, len), list(calls(count, seed=seed)))
                local, committing = local + whole, committing + spent
    alone, through, commits = (percentile(each, 0.5) for each in (direct, proxied, committing))
    gate = percentile(local, 0.5)
    return [
        figure("An MCP call over stdio, direct, p50", alone, "µs"),
        figure("The same through the proxy, p50", through, "µs"),
        figure("The two commits of the same call from Python, p50", commits, "µs"),
        figure("What the proxy adds beyond its two commits", through - alone - commits, "µs", most=1000),
        figure("Of that, the guard and the gate, as for a Python tool", gate - commits, "µs"),
    ]


def _beside(folder):
    Path(folder, "beside").mkdir()
    return World(Path(folder, "beside"))


def _caller(client):
    def call(arguments):
        assert said(client.ask("tools/call", name="pay", arguments=arguments)) == "paid"

    return call


if __name__ == "__main__":
    main(measure)
