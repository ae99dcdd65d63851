import json
import subprocess
from contextlib import closing

from tests.examples.go import client, go
from tests.support.world import World, eventually

POLICY = """
version: 1
name: orders
principals: {bot: [agent], dana: [finance]}
tools:
  find_order: {effect: read, args: {order: string}}
  count: {effect: read, args: {order: string}, returns: {total: integer}}
  refund: {effect: write, args: {amount: integer}}
rules:
  - {allow: [find_order, count], when: args.order.startsWith("o-")}
  - {allow: [refund]}
  - {approve: [refund], by: finance}
"""


def test_it_agrees_with_the_vectors():
    assert go("test", "-vet=off", "-count=1", "-v", ".").count("--- PASS") == 4


def test_it_runs_a_tool_only_on_a_grant(broker, tmp_path):
    with closing(World(tmp_path, broker, partitions=3)) as world:
        world.apply(POLICY)
        world.cli("keys", "add", "bot", "--scope", "acme", "--out", "bot.json")
        command, gate = [*client(tmp_path), "-credentials", tmp_path / "bot.json"], world.connect(scope="acme")

        def call(*arguments):
            done = subprocess.run([*command, *arguments], capture_output=True, text=True)
            return done.returncode, (done.stdout + done.stderr).strip()

        assert call("find_order", '{"order":"o-17"}') == (0, '{"done":{"order":"o-17"}}')
        assert call("find_order", '{"order":"x"}') == (1, "action not permitted")
        assert call("count", '{"order":"o-17"}') == (1, "the action may have run and must not be repeated")
        assert call("-wait=50ms", "refund", '{"amount":1}') == (1, "action is waiting for approval")
        status, said = call("-credentials=missing.json", "refund", "{}")
        assert status == 2 and "callgate keys add" in said

        def held(amount):
            calls = (each for each in gate.calls() if each.state == "held")
            return next((each.id for each in calls if json.loads(each.args)["amount"] == amount), None)

        for amount, answer, said in [(2, "approve", '{"done":{"amount":2}}'), (3, "reject", "action not permitted")]:
            arguments = ["refund", json.dumps({"amount": amount})]
            with subprocess.Popen(
                [*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as waiting:
                if amount == 2:
                    world.cli("keys", "add", "dana", "--kind=approver", "--scope=acme", "--out=dana.json")
                world.cli("approvals", answer, eventually(lambda n=amount: held(n)), "--credentials=dana.json")
                assert waiting.communicate(timeout=30)[0].strip() == said
        assert json.loads(world.cli("replay", "--json").stdout)["ok"]
