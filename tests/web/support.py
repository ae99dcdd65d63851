"""A real server on loopback, in front of a World."""

import contextlib
import json
import threading

import httpx
import pytest
from msgspec.structs import replace

from callgate import ApprovalPending
from callgate.web.server import Server
from callgate.web.tokens import Token
from tests.support.world import eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], other: [agent], dana: [finance], erin: [legal], one: [runner]}
tools:
  find: {effect: read, args: {order: string}}
  refund: {effect: write, args: {order: string, amount: integer}}
  price: {effect: read, args: {amount: number}}
  ship: {effect: write, args: {order: string}, executor: runner}
  slow: {effect: write, args: {order: string}, timeout: 100ms}
rules:
  - {allow: [find, refund, price, ship, slow], roles: [agent]}
  - {approve: [refund], when: args.amount > 200, by: finance, within: 15m}
limits:
  - {name: per-order, tools: [refund], per: args.order, sum: args.amount, max: 1000, window: 30d}
"""
SMALL, LARGE = {"order": "o-1", "amount": 5}, {"order": "o-1", "amount": 500}


class Served:
    def __init__(self, world, policy=POLICY, **options):
        self.world, self.gate, self._clients = world, world.connect(policy), []
        assert self.gate.connection  # opening it applies the policy
        self.server = Server(world.connect(), **{"port": 0} | options)
        self.url = self.server.url
        self._thread = threading.Thread(target=self.server.run)
        self._thread.start()
        assert self.server.watcher.caught_up.wait(20)

    def close(self):
        for client in self._clients:
            client.close()
        self.server.stop()
        self._thread.join()

    def token(self, name, *kinds, scope="default"):
        token = Token.new(scope)
        token.register(self.gate.admin, name, kinds)
        return token.text()

    def client(self, token=""):
        headers = {"Authorization": f"Bearer {token.rpartition('=')[2]}"} if token else {}
        self._clients.append(httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=30))
        return self._clients[-1]

    def as_(self, name, *kinds, scope="default"):
        return self.client(self.token(name, *kinds, scope=scope))

    def admin(self):
        return self.client(self.server.admin_link())

    def remote(self, name, *kinds, scope="default", **options):
        """A Python client whose credentials name the server."""
        path = self.world.folder / f"{name}-{scope}-{'-'.join(kinds)}.json"
        path.write_bytes(replace(self.gate.admin.add_key(name, scope, kinds), address=self.url).text())
        return self.world.connect(credentials=path, **options)

    def hold(self, run, args=LARGE, id=None, tool="refund"):
        with pytest.raises(ApprovalPending) as pending:
            self.world.call(run, tool, args, id=id)
        return pending.value

    def settle(self):
        """Wait until the index has all that the ledger has."""
        watcher = self.server.watcher
        total = "SELECT coalesce(sum(count), 0) FROM tallies WHERE width = 0 AND kind = 'entry'"
        eventually(
            lambda: watcher.history.index.query(total) == [(sum(watcher.state(p).size for p in watcher.partitions),)]
        )


@contextlib.contextmanager
def stream(client, path, **options):
    """The stream's messages, as (name, id, data)."""

    def messages(lines):
        fields = {}
        for line in lines:
            if line:
                name, _, fields[name] = line.partition(": ")
            elif "event" in fields:
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
                fields = {}

    with client.stream("GET", path, **options) as response:
        assert response.status_code == 200
        yield messages(response.iter_lines())
