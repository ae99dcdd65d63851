"""A deployment of the last release is upgraded to this version while it works, in the documented order."""

import io
import json
import os
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

import callgate
from callgate.client.connection import open_log
from callgate.client.credentials import read_credentials
from callgate.ledger.reader import LedgerReader
from callgate.log.kafka.topics import delete_topics
from callgate.proof.trust import PartitionRef
from callgate.records.routing import partition_of
from callgate.records.versions import FORMAT
from tests.examples.go import ROOT, go
from tests.support.broker import new_prefix
from tests.support.programs import missing, program
from tests.support.workers import Worker
from tests.support.world import eventually

RELEASE = "f5765ef2d98785e05ed1307fe5e7d66359b476dc"
SCOPES = ("north", "south")
BUDGET, PRIZES = 1_000_000, 3

POLICY = f"""
version: 1
name: before
principals: {{bot: [agent], desk: [finance, shipper, registry]}}
facts: {{tickets: {{from: [registry]}}}}
tools:
  find: {{effect: read, args: {{key: string}}, records: {{orders: {{key: args.key}}}}}}
  refund: {{effect: write, args: {{key: string}}}}
  enter: {{effect: write, args: {{key: string}}}}
  sign: {{effect: write, args: {{key: string}}}}
  prize: {{effect: write, args: {{key: string}}}}
  pay: {{effect: write, args: {{key: string, amount: integer}}}}
  ship: {{effect: write, args: {{scope: string, key: string}}, executor: shipper}}
rules:
  - allow: [find, sign, prize, pay, ship]
  - {{allow: [refund], when: 'seen("orders", args.key)'}}
  - {{allow: [enter], when: 'seen("tickets", "t-1")'}}
  - {{approve: [refund, sign], by: finance}}
limits:
  - {{name: budget, tools: [pay], sum: args.amount, max: {BUDGET}, window: 1d}}
  - {{name: prizes, tools: [prize], max: {PRIZES}, window: 1d}}
"""


class Version:
    """Runs one version's source, with this environment's packages."""

    def __init__(self, source, folder, stack):
        self.folder, self._stack = folder, stack
        self.env = os.environ | {"PYTHONPATH": str(source / "streams"), "CALLGATE_DIR": str(folder / "state")}
        assert Path(self._python("-c", "import callgate; print(callgate.__file__)")).is_relative_to(source)

    def cli(self, *arguments):
        return self._python("-m", "callgate", *arguments)

    def worker(self, *roles):
        worker = Worker(self, *roles).start(wait=False)
        self._stack.callback(worker.kill)
        return worker

    def client(self, *arguments):
        command = [sys.executable, Path(__file__).with_name("clients.py"), *arguments]
        process = self._stack.enter_context(subprocess.Popen(command, env=self.env, cwd=self.folder))
        self._stack.callback(process.kill)
        return process

    def _python(self, *arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


@pytest.fixture
def released(tmp_path):
    parts = ("streams", "schemas", "policies", "examples/go")
    done = subprocess.run([program("git"), "archive", RELEASE, *parts], cwd=ROOT, capture_output=True)
    if done.returncode:
        missing(f"the release's commit {RELEASE[:7]} (git fetch --unshallow brings it)")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


def rows(file):
    """How often each row was noted. A last line may be half written."""
    return Counter(tuple(json.loads(line)) for line in file.read_text().split("\n")[:-1])


def keep_working(folder, clients):
    """Wait until each agent has done a whole round, in both scopes, that began after this moment."""
    before = rows(folder / "rounds")

    def have_worked():
        assert {name: each.poll() for name, each in clients.items()} == dict.fromkeys(clients)
        done = rows(folder / "rounds") - before
        return all(done[name,] >= 2 for name in clients if name != "desk")

    eventually(have_worked, 90)


def retire(worker):
    """An old worker that has met a newer block has already left, and has said why."""
    status = worker.stop()
    assert status == 0 or (status == 2 and "upgrade callgate" in worker.output), worker.output


@pytest.mark.timeout(400)
def test_a_busy_deployment_is_upgraded_in_the_documented_order(broker, released, tmp_path):
    assert {partition_of(scope, 2) for scope in SCOPES} == {0, 1}
    go("build", "-C", released / "examples/go", "-buildvcs=false", "-o", tmp_path / "go-client", ".")
    with ExitStack() as stack:
        old, new = Version(released, tmp_path, stack), Version(ROOT, tmp_path, stack)
        old.cli("init", "--broker", broker, "--prefix", prefix := new_prefix(), "--partitions", "2")
        admin = read_credentials(tmp_path / "state/admin.json")
        log = open_log(admin)
        stack.callback(lambda: log.run(log.close()))
        stack.callback(lambda: log.run(delete_topics(log.broker, prefix)))

        # The release serves its own clients.
        follower, gates = old.worker("correlator", "assurance"), [old.worker("gate"), old.worker("gate")]
        for worker in (follower, *gates):
            worker.wait()
        (tmp_path / "policy.yaml").write_text(POLICY)
        old.cli("policy", "apply", "policy.yaml")
        old.cli("keys", "add", "bot", "--scope=*", "--out=bot.json")
        old.cli(
            "keys", "add", "desk", "--scope=*", "--kind=approver", "--kind=executor", "--kind=source", "--out=desk.json"
        )
        old.cli("keys", "add", "bot", "--scope", SCOPES[0], "--out=go.json")
        old.cli("checkpoint", "heads.json")
        (tmp_path / "rounds").touch()
        clients = {"desk": old.client("desk", *SCOPES)}
        eventually(lambda: rows(tmp_path / "rounds"), 60)
        clients |= {name: old.client("agent", name, *SCOPES) for name in ("old-1", "old-2")}
        keep_working(tmp_path, clients)

        # 1. The correlator and assurance, and 2. the gates, one at a time.
        workers = []
        for worker, roles in [(follower, ["correlator", "assurance"]), *((each, ["gate"]) for each in gates)]:
            retire(worker)
            workers.append(new.worker(*roles))
            workers[-1].wait()
            keep_working(tmp_path, clients)

        # 3. Admins.
        (tmp_path / "policy.yaml").write_text(POLICY.replace("name: before", "name: after"))
        new.cli("policy", "apply", "policy.yaml")
        assert not any(tool == "refund" for _, tool, _ in rows(tmp_path / "effects"))
        (tmp_path / "upgraded").touch()

        # 4. New clients join the old ones, which stay to the end.
        clients["new"] = new.client("agent", "new", *SCOPES)
        command = [tmp_path / "go-client", "-schemas", released / "schemas", "-credentials", tmp_path / "go.json"]
        said = subprocess.run([*command, "enter", '{"key":"go"}', "sign", '{"key":"go"}'], capture_output=True)
        assert (said.returncode, said.stdout.split()) == (0, [b'{"done":{"key":"go"}}'] * 2), said.stderr
        keep_working(tmp_path, clients)
        desk = clients.pop("desk")
        (tmp_path / "finish").touch()
        assert [each.wait(90) for each in clients.values()] == [0, 0, 0]
        (tmp_path / "close").touch()
        assert desk.wait(30) == 0

        effects, rounds = rows(tmp_path / "effects"), rows(tmp_path / "rounds")
        assert effects == rows(tmp_path / "told") and set(effects.values()) == {1}
        each_round = sum(rounds[name,] for name in clients)
        expected = dict.fromkeys(("pay", "enter", "sign", "ship"), each_round) | {"find": 3, "refund": 3}
        for scope in SCOPES:
            assert Counter(tool for where, tool, _ in effects if where == scope) == expected | {"prize": PRIZES}
            with callgate.connect(directory=tmp_path / "state", scope=scope) as gate:
                check_budget(gate, BUDGET - each_round)
                artifact = gate.run("bot", id="old-1").artifact(30)
                assert (artifact.verdict, len(artifact.actions)) == ("PASS", rounds["old-1",] + 2)

        assert [worker.process.poll() for worker in workers] == [None] * 3
        new.cli("replay")
        new.cli("export", "mixed.export", "--private")
        new.cli("verify", "mixed.export", "--key", "state/root.pub", "--head", "heads.json")
        for partition in (0, 1):
            blocks = LedgerReader(log, PartitionRef(admin.trust(), partition)).blocks()
            assert {counted.block.format for counted in blocks} == set(range(1, FORMAT + 1))


def check_budget(gate, left):
    """Exactly this much is left, so every payment under either version counts, once."""
    with gate.run("bot") as run:
        with pytest.raises(callgate.NotPermitted):
            run.guard("pay", {"key": "last", "amount": left + 1}, lambda _: "paid")
        assert run.guard("pay", {"key": "last", "amount": left}, lambda _: "paid") == "paid"
