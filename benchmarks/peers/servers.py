"""OPA and Cerbos on one core, under wrk on another, with the benchmark's call and condition."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.workload import calls
from tests.support.cluster import free_ports
from tests.support.programs import program
from tests.support.world import eventually

REGO = """package bench
default allow := false
allow if {
    input.tool == "pay"
    "agent" in input.roles
    input.args.amount <= 200
}
"""
CERBOS = """apiVersion: api.cerbos.dev/v1
resourcePolicy:
  version: default
  resource: tool
  rules:
    - {actions: [pay], effect: EFFECT_ALLOW, roles: [agent], condition: {match: {expr: R.attr.amount <= 200}}}
"""


def opa(seconds, decision_log):
    def body(args):
        return {"input": {"tool": "pay", "roles": ["agent"], "args": args}}

    with tempfile.TemporaryDirectory() as folder:
        [port] = free_ports(1)
        Path(folder, "bench.rego").write_text(REGO)
        command = [program("opa"), "run", "--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}"]
        command += ["--set", "decision_logs.console=true"] * decision_log + ["--log-level", "error", "bench.rego"]
        url = f"http://127.0.0.1:{port}/v1/data/bench/allow"
        with _serving(command, folder):
            return _rate(url, body, lambda answer: answer["result"], seconds, folder)


def cerbos(seconds):
    def body(args):
        resource = {"actions": ["pay"], "resource": {"kind": "tool", "id": "1", "attr": args}}
        return {"principal": {"id": "bot", "roles": ["agent"]}, "resources": [resource]}

    with tempfile.TemporaryDirectory() as folder:
        http, grpc = free_ports(2)
        Path(folder, "policies").mkdir()
        Path(folder, "policies", "tool.yaml").write_text(CERBOS)
        server = {"httpListenAddr": f"127.0.0.1:{http}", "grpcListenAddr": f"127.0.0.1:{grpc}"}
        storage = {"driver": "disk", "disk": {"directory": "policies"}}
        Path(folder, "config.yaml").write_text(json.dumps({"server": server, "storage": storage}))
        url = f"http://127.0.0.1:{http}/api/check/resources"
        with _serving([program("cerbos"), "server", "--config=config.yaml", "--log-level=error"], folder):
            return _rate(url, body, lambda a: a["results"][0]["actions"]["pay"] == "EFFECT_ALLOW", seconds, folder)


@contextmanager
def _serving(command, folder):
    env = os.environ | {"GOMAXPROCS": "1", "CERBOS_NO_TELEMETRY": "1"}
    with Path(folder, "log").open("w") as log:
        process = subprocess.Popen(["taskset", "-c", "0", *command], cwd=folder, env=env, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _rate(url, body, allowed, seconds, folder):
    def ask(args):
        try:
            return allowed(httpx.post(url, json=body(args), trust_env=False).json())
        except (httpx.TransportError, KeyError):
            return None

    [args] = calls(1)
    eventually(lambda: ask(args), 30)
    assert ask(args | {"amount": 201}) is False
    script = Path(folder, "post.lua")
    script.write_text(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(body(args))}]==]\n')
    command = ["taskset", "-c", "1", program("wrk"), "-t1", "-c32", f"-d{seconds}s", "-s", script, url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])
