"""OPA and Cerbos on one core, under wrk on another, with the benchmark's call and condition."""

import json
import re
import subprocess
import tempfile

import httpx

from benchmarks.workload import calls
from tests.support import peers
from tests.support.programs import program

ONE_CORE = ("env", "GOMAXPROCS=1", "taskset", "-c", "0")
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


def opa(seconds, decisions=False, quiet=False):
    """Unless it is told to be quiet, OPA logs a line for each request and each response."""

    def body(args):
        return {"input": {"tool": "pay", "roles": ["agent"], "args": args}}

    options = ["--log-level=info"] * (not quiet) + ["--set", "decision_logs.console=true"] * decisions
    with peers.opa(REGO, *options, prefix=ONE_CORE) as url:
        return _rate(f"{url}/v1/data/bench/allow", body, lambda answer: answer["result"], seconds)


def cerbos(seconds):
    def body(args):
        resource = {"actions": ["pay"], "resource": {"kind": "tool", "id": "1", "attr": args}}
        return {"principal": {"id": "bot", "roles": ["agent"]}, "resources": [resource]}

    def allowed(answer):
        return answer["results"][0]["actions"]["pay"] == "EFFECT_ALLOW"

    with peers.cerbos(CERBOS, prefix=ONE_CORE) as url:
        return _rate(f"{url}/api/check/resources", body, allowed, seconds)


def _rate(url, body, allowed, seconds):
    [args] = calls(1)
    for amount, expected in ((200, True), (201, False)):
        assert allowed(httpx.post(url, json=body(args | {"amount": amount}), trust_env=False).json()) is expected
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(body(args))}]==]', file=script, flush=True)
        command = ["taskset", "-c", "1", program("wrk"), "-t1", "-c32", f"-d{seconds}s", "-s", script.name, url]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])
