"""Real OPA and Cerbos servers on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

from tests.support.cluster import free_ports
from tests.support.programs import program


@contextlib.contextmanager
def opa(rego, *options, prefix=()):
    """The URL of an OPA that has this policy. `prefix` goes before its command."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.rego").write_text(rego)
        address = f"127.0.0.1:{free_ports(1)[0]}"
        command = [program("opa"), "run", "--server", "--skip-version-check", "--log-level=error", "--addr", address]
        with _server([*prefix, *command, *options, "policy.rego"], folder, f"http://{address}/health"):
            yield f"http://{address}"


@contextlib.contextmanager
def cerbos(*policies, prefix=(), **settings):
    """The URL of a Cerbos that has these policies, in YAML. `settings` are further sections of its configuration."""
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "policies")
        store.mkdir()
        for index, policy in enumerate(policies):
            (store / f"{index}.yaml").write_text(policy)
        http, grpc = (f"127.0.0.1:{port}" for port in free_ports(2))
        configuration = {
            "server": {"httpListenAddr": http, "grpcListenAddr": grpc},
            "storage": {"driver": "disk", "disk": {"directory": str(store), "watchForChanges": False}},
            "telemetry": {"disabled": True},
        }
        Path(folder, "cerbos.yaml").write_text(json.dumps(configuration | settings))
        command = [program("cerbos"), "server", "--config=cerbos.yaml", "--log-level=error"]
        with _server([*prefix, *command], folder, f"http://{http}/_cerbos/health"):
            yield f"http://{http}"


@contextlib.contextmanager
def _server(command, folder, health):
    output = Path(folder, "output.txt")
    with output.open("w") as file:
        environment = os.environ | {"CERBOS_NO_TELEMETRY": "1"}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 60
        with httpx.Client(trust_env=False) as client:
            while not _is_up(client, health):
                assert process.poll() is None and time.monotonic() < deadline, output.read_text()
                time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def _is_up(client, url):
    try:
        return client.get(url).status_code == 200
    except httpx.TransportError:
        return False
