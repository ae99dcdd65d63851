"""The real `callgate proxy`, driven with raw JSON-RPC in front of a server that logs what reaches it."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx

from callgate.mcp.http_access import token_file
from tests.support.world import eventually

CALLGATE = [sys.executable, "-m", "callgate"]
RAW_SERVER = [sys.executable, str(Path(__file__).with_name("raw_server.py"))]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
REFUSED = "action not permitted"
WAITING = "action is waiting for approval"
MAY_HAVE_RUN = "the action may have run and must not be repeated"

POLICY = """
version: 1
name: proxied
principals: {bot: [agent], other: [agent], dana: [finance]}
tools:
  echo: {effect: read, schema: {type: object, additionalProperties: true}}
  hidden: {effect: destructive, args: {}}
  read_mail: {effect: read, args: {}, labels: [untrusted]}
  send: {effect: write, args: {to: string}}
  pay: {effect: write, args: {to: string, how?: string}}
  act: {effect: write, args: {how: string, to?: string}, timeout: 2s}
rules:
  - allow: [echo, read_mail, pay, act]
  - allow: [send]
    when: args.to != "eve"
  - deny: [send]
    when: '"untrusted" in run.labels'
  - approve: [pay]
    by: finance
"""


def said(response):
    return response["result"]["content"][0]["text"]


def states(world):
    """Each call's tool and latest state, in the order in which they were made."""
    gate = world.connect()
    gate.connection.transport.refresh()
    return list({(call.run, call.id): (call.tool, call.state) for call in gate.calls()}.values())


def settled(world, expected):
    with contextlib.suppress(AssertionError):
        eventually(lambda: states(world) == expected, 8)
    assert states(world) == expected


class Lab(contextlib.ExitStack):
    def __init__(self, world, policy=POLICY):
        super().__init__()
        self.world, self.folder = world, world.folder
        self.gate = world.connect(policy)
        self.server = [*RAW_SERVER, str(self.folder)]
        self.options = ["--policy", str(world.policy_file)]
        self.gate.signer("bot")
        (self.folder / "received").touch()

    def stdio(self, *options, run="run-1", launcher=(), who=("--as", "bot"), server=None):
        command = [*launcher, *CALLGATE, "proxy", *self.options, *who, *(["--run", run] if run else []), *options]
        server = ["--", *self.server] if server is None else server
        return self.enter_context(contextlib.closing(StdioClient([*command, *server], self.world.env)))

    def http(self, *options, server=None):
        """The address of a proxy that serves bot and other."""
        server = ["--", *self.server] if server is None else server
        command = [*CALLGATE, "proxy", *self.options, "--as", "bot", "--as", "other", "--listen", "0", *options]
        return self.enter_context(listening([*command, *server], self.folder, self.world.env))

    def token(self, principal="bot"):
        return {"authorization": f"Bearer {token_file(self.world.home.path, principal).read_text().strip()}"}

    def client(self, url, principal="bot"):
        return HttpClient(self.enter_context(httpx.Client(headers=self.token(principal), timeout=20)), url)

    def received(self, method="tools/call"):
        return [line for line in (self.folder / "received").read_text().splitlines() if f'"{method}"' in line]

    def approve(self, name="dana"):
        approver = self.gate.approver(name)
        (held,) = approver.pending(wait=15)
        approver.approve(held)
        eventually(lambda: not approver.pending())


@contextlib.contextmanager
def listening(command, folder, env=None):
    """Run a server that prints its address, and give that."""
    log = next(path for n in itertools.count() if not (path := folder / f"server-{n}.log").exists())
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"(https?://127\.0\.0\.1:\d+)\D", log.read_text())

        try:
            yield eventually(address, 40)[1] + "/mcp"
        finally:
            process.terminate()


class Client:
    ids = itertools.count(1)

    def message(self, method, **params):
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def call(self, name, meta=None, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments, **({"_meta": meta} if meta else {}))

    def tools(self):
        names, cursor = [], {}
        while True:
            page = self.ask("tools/list", **cursor)["result"]
            names += [tool["name"] for tool in page["tools"]]
            if "nextCursor" not in page:
                return names
            cursor = {"cursor": page["nextCursor"]}


class StdioClient(Client):
    def __init__(self, command, env):
        self.process = subprocess.Popen(command, env=env, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.notices, self.line = [], b""
        self.ask("initialize", **HELLO)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def response(self):
        while True:
            self.line = self.process.stdout.readline()
            if "method" not in (message := json.loads(self.line)):
                return message
            self.notices.append(message)

    def raw(self, message):
        self.send(message)
        return self.response()

    def ask(self, method, **params):
        request = self.message(method, **params)
        response = self.raw(request)
        assert response["id"] == request["id"]
        return response

    def close(self):
        with self.process:
            pass


class HttpClient(Client):
    def __init__(self, http, url):
        self.http, self.url, self.session = http, url, {}

    def connect(self):
        reply = self.post(self.message("initialize", **HELLO))
        self.session = {"mcp-session-id": reply.headers["mcp-session-id"], "mcp-protocol-version": "2025-11-25"}
        assert self.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
        return self

    def post(self, message, headers=None):
        return self.http.post(self.url, content=json.dumps(message), headers=self.session | (headers or {}))

    def ask(self, method, **params):
        return response_in(self.post(self.message(method, **params)))

    def stateless(self, name, headers=None, **arguments):
        mirrored = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name}
        mirrored |= {"mcp-param-to": arguments["to"]} if "to" in arguments else {}
        message = self.message("tools/call", name=name, arguments=arguments, _meta=STATELESS)
        return self.http.post(self.url, json=message, headers=mirrored | (headers or {}))


def response_in(reply):
    if reply.headers["content-type"] == "application/json":
        return reply.json()
    return json.loads([line for line in reply.text.split("\n") if line.startswith("data: ")][-1][6:])
