"""A stand-in for a hosted service, and a policy whose holds an authorizer answers."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from callgate import NotPermitted
from tests.support.world import eventually

KEY = "stand-in" + "-key"
POLICY = """
version: 1
name: outside
principals: {bot: [agent], guest: [visitor], ada: [agent], pdp: [outside], dana: [finance]}
tools:
  pay: {effect: write, args: {account: string, amount: integer}, resource: '"account/" + args.account'}
  wire: {effect: write, args: {account: string, amount: integer}}
  close: {effect: write, args: {account: string, amount: integer}}
  quick: {effect: write, args: {account: string, amount: integer}}
rules:
  - {allow: [pay, wire, close, quick], roles: [agent]}
  - {approve: [pay, wire], by: outside, within: 30s}
  - {approve: [wire, close], by: finance}
  - {approve: [quick], by: outside, within: 500ms}
"""


def payment(amount, account="a-1"):
    return {"account": account, "amount": amount}


def vetoed(world, run, args, tool="pay"):
    """Make a call that must be refused, and give the authorizer's note."""
    with pytest.raises(NotPermitted) as refusal:
        world.call(run, tool, args)
    assert str(refusal.value) == "action not permitted"
    key = refusal.value.call, "rejected"
    return eventually(lambda: [call for call in run.gate.calls() if (call.id, call.state) == key])[0].votes[-1].note


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json; charset=utf-8"})


class StandIn(ThreadingHTTPServer):
    """`answer` takes a request's JSON, and gives a Reply, a JSON value, or None for silence."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests, self.closing = f"http://127.0.0.1:{self.server_port}", [], threading.Event()
        self.answer = lambda request: None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], request))
        if (reply := self.server.answer(request)) is None:
            self.server.closing.wait()
            return
        reply = reply if isinstance(reply, Reply) else Reply(json.dumps(reply).encode())
        with contextlib.suppress(OSError):
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stand_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
