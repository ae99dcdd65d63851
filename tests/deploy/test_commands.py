"""The commands of docker-compose.yml and the manifests as local processes. Only addresses and folders are changed."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

import callgate
from tests.deploy.support import ROOT, kafka_tools
from tests.support.broker import need_local_kafka
from tests.support.cluster import QUICK_START, Node, free_ports
from tests.support.programs import program
from tests.support.world import eventually
from tests.worker.support import POLICY, SMALL


class Machine:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.broker, self.controller = (f"127.0.0.1:{port}" for port in free_ports(2))
        self._tools = kafka_tools(folder / "bin")
        self.unchanged = {}  # what each read-only volume held

    def container(self, name, mounts, environment):
        """Gives `local`, which rewrites text for this machine, and `spawn`, which starts a command."""
        metrics, http = map(str, free_ports(2))
        changes = {"kafka:9092": self.broker, "kafka:9093": self.controller, "/opt/kafka/bin": str(self._tools)}
        changes |= {"0.0.0.0": "127.0.0.1", "9780": metrics, "8780": http}
        changes["/var/lib/callgate"] = str(self.folder / "missing")
        for target, (volume, writable) in mounts.items():
            (self.folder / volume).mkdir(exist_ok=True)
            changes[target] = str(self.folder / volume)
            if not writable:
                self.unchanged.setdefault(volume, sorted((self.folder / volume).rglob("*")))

        def local(text):
            return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)

        env = {name: local(value) for name, value in {"CALLGATE_DIR": "/var/lib/callgate", **environment}.items()}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

        def spawn(command):
            with (self.folder / f"{name}.log").open("a") as log:
                process = subprocess.Popen(list(map(local, command)), env=env, cwd=self.folder, stdout=log, stderr=log)
            self._stack.callback(lambda: (process.kill(), process.wait()))
            return process

        return local, spawn

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()


@pytest.fixture
def machine(tmp_path):
    need_local_kafka()
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path, stack)


def answers(url, host=None):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, headers={"Host": host} if host else {}, trust_env=False).status_code == 200


def one_call(machine, policy=None):
    with callgate.connect(directory=machine.folder / "root", policy=policy) as gate:
        with gate.run("bot") as run:
            assert run.guard("refund", SMALL, lambda args: "done") == "done"
        assert run.artifact().run_id == run.id


def test_compose_and_then_the_manifests_serve_one_deployment(machine, request):
    config = [program("docker-compose"), "--file", ROOT / "docker-compose.yml", "config", "--format", "json"]
    services = json.loads(subprocess.run(config, check=True, capture_output=True).stdout)["services"]
    boxes = {
        name: machine.container(
            name, {v["target"]: (v["source"], True) for v in each["volumes"]}, each.get("environment", {})
        )
        for name, each in services.items()
    }

    def start(name):
        return boxes[name][1](services[name]["command"])

    def await_health(name, process):
        check = services[name]["healthcheck"]["test"][1:]
        eventually(lambda: process.poll() is not None or boxes[name][1](check).wait() == 0, 60)
        assert process.poll() is None, machine.output(name)

    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): boxes["kafka"][0](value)
        for name, value in services["kafka"]["environment"].items()
    }
    node = Node(machine.folder / "node", {"PLAINTEXT": 0}, settings, QUICK_START)
    request.addfinalizer(node.kill)
    assert node.format([]).wait() == 0
    node.start()
    await_health("kafka", node.process)
    for _ in range(2):  # as on every `up`
        assert start("init").wait() == 0, machine.output("init")
    running = {name: start(name) for name in ("gate", "followers")}
    demo = start("demo")
    for name, process in running.items():
        await_health(name, process)
    running["serve"] = start("serve")
    await_health("serve", running["serve"])
    (machine.folder / "policy.yaml").write_text(POLICY)
    one_call(machine, machine.folder / "policy.yaml")
    assert demo.wait() == 0, machine.output("demo")
    for process in running.values():
        process.terminate()
    assert [running[name].wait() for name in ("gate", "followers")] == [0, 0]

    probes = []
    for path in sorted((ROOT / "deploy/kubernetes").iterdir(), reverse=True):
        for manifest in (each for each in yaml.safe_load_all(path.read_text()) if each["kind"] == "Deployment"):
            [box] = manifest["spec"]["template"]["spec"]["containers"]
            mounts = {
                m["mountPath"]: (Path(m["mountPath"]).name, not m.get("readOnly"))
                for m in box["volumeMounts"]
                if m["mountPath"] != "/tmp" and "subPath" not in m
            }
            local, spawn = machine.container(box["name"], mounts, {e["name"]: e["value"] for e in box["env"]})
            for file in (m for m in box["volumeMounts"] if "subPath" in m):
                shutil.copy(machine.folder / "root" / file["subPath"], local(file["mountPath"]))
            spawn(box["command"])
            port = local(str(box["ports"][0]["containerPort"]))
            paths = [box[probe]["httpGet"]["path"] for probe in ("readinessProbe", "livenessProbe") if probe in box]
            probes += [f"http://127.0.0.1:{port}{each}" for each in paths]
    # The kubelet names the pod's address as the host.
    eventually(lambda: all(answers(url, "10.0.0.7") for url in probes), 40)
    one_call(machine)
    assert {name: sorted((machine.folder / name).rglob("*")) for name in machine.unchanged} == machine.unchanged
