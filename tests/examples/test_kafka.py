import subprocess
import sys
from contextlib import closing
from pathlib import Path

from callgate.log.protocol import scan
from tests.support.world import World, eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "kafka"
POLICY = """
version: 1
name: orders
principals: {bot: [agent]}
tools:
  find_order: {effect: read, args: {order: string}, returns: {id: string, customer: string}}
rules:
  - {allow: [find_order], when: args.order.startsWith("o-")}
"""


def run(script, *args):
    return subprocess.run([sys.executable, EXAMPLES / script, *args], capture_output=True, text=True, check=True).stdout


def test_the_plain_agent_and_consumer(broker, tmp_path):
    with closing(World(tmp_path, broker, partitions=3)) as world:
        world.apply(POLICY)
        world.cli("keys", "add", "bot", "--scope", "acme", "--out", "bot.json")
        credentials, gate = tmp_path / "bot.json", world.connect(scope="acme")
        assert run("agent.py", credentials, "o-17") == '{"id": "o-17", "customer": "ann"}\n'
        assert run("agent.py", credentials, "x") == "action not permitted\n"
        assert [each.status for each in eventually(lambda: list(gate.artifacts())[1:] and list(gate.artifacts()))] == [
            "COMPLETED",
            "BLOCKED",
        ]

        partition = gate.connection.partition("acme")
        with world.log() as log:
            *_, last = scan(log, "verdicts", partition)
        world.inject("verdicts", last[1:], (last.key, last.value[:-1] + b"\1", last.seal), partition=partition)
        lines = run("consumer.py", credentials).splitlines()
        said = [" ".join(line.split()[1:-1]) for line in lines[:-1] if not line.endswith("''")]
        assert said == ["ALLOW granted", "GRANT", "ALLOW succeeded", "BLOCK blocked"]
        assert (len(lines), lines[-1].endswith("not sealed by the gate")) == (10, True)
