import json
import socket

from tests.support.expect import works
from tests.support.programs import package

OWN = "version: 1\nname: own\nprincipals: {bot: [a]}\ntools: {act: {effect: write}}\nrules: [{allow: [act]}]\n"


def tells_the_story(output):
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "rollback_deployment succeeded executions: 1, approved by commander" in lines
    assert "delete_incident(INC-042) -> action not permitted" in lines
    assert "rollback_deployment rejected executions: 0" in lines
    assert "What the tools really did: rolled back to ['v41'], incidents left ['INC-042']" in lines
    assert [line.rpartition(" ")[2] for line in lines if line.startswith("Verifying")] == ["good", "CAUGHT"]


def test_the_demo_runs_twice_beside_a_users_own_policy_and_leaves_its_log(embedded):
    embedded.apply(OWN)
    for _ in range(2):
        tells_the_story(embedded.cli("demo").stdout)
    works(embedded, embedded.connect().run("bot"), "act", {})
    runs = json.loads(embedded.cli("runs", "--scope", "demo", "--json").stdout)
    assert [run["status"] for run in runs] == ["BLOCKED", "COMPLETED"] * 2
    embedded.cli("verify", "state/demo.export", "--key", "state/root.pub", CALLGATE_DIR="nowhere")


def test_the_demo_through_kafka_and_the_faust_worker(embedded, broker):
    package("faust")
    output = embedded.cli("demo", "--broker", broker).stdout
    tells_the_story(output)
    folder = output.rpartition("CALLGATE_DIR=")[2].split()[0]
    assert len(json.loads(embedded.cli("runs", "--json", CALLGATE_DIR=folder).stdout)) == 2
    assert json.loads(embedded.cli("runs", "--json").stdout) == []


def test_a_broker_that_is_not_there_is_named(embedded):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound, so that it is nobody else's, but not listening
        for address in ("nonsense", f"127.0.0.1:{ours.getsockname()[1]}"):
            assert address in embedded.cli("demo", "--broker", address, status=2).stderr
