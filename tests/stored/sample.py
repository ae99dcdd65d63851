"""An embedded deployment that scenarios fill with events, as a client in another language would send them.

This runs under every version of callgate, so it uses only the documented Python API, command line and protocol. It
never checks a decision, since versions differ in those. Its keys come from their holders' names, and guard nothing.
"""

import base64
import json
import sqlite3
import subprocess
import sys
import textwrap
import time
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import callgate
from examples.kafka import wire

SECOND = 10**6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
KINDS = ["agent", "approver", "executor", "source"]
NOTHING = object()  # no payload at all, since None is JSON's null

# Salts and ids that are not random keep the archive small.
_SALT = b"s" * 32
_EMPTY = {"string": "", "bytes": b"", "long": 0, "int": 0, "boolean": False}


def fake(length, alphabet="FAKE0fake1Fake2"):
    """The body of a credential that is plainly not a real one."""
    return (alphabet * length)[:length]


TOKEN = "ghp_" + fake(36)


class Key:
    def __init__(self, seed, certificate=b""):
        self._secret, self._certificate = Ed25519PrivateKey.from_private_bytes(seed), certificate
        self.public = self._secret.public_key().public_bytes_raw()

    @classmethod
    def named(cls, name):
        return cls(sha256(f"a stored sample's key for {name}".encode()).digest())

    @classmethod
    def read(cls, path):
        file = json.loads(path.read_bytes())
        seed = bytes.fromhex(file["key"].removeprefix("callgate-secret-"))
        return cls(seed, base64.b64decode(file["certificate"]))

    def seal(self, event):
        signature = self._secret.sign(b"callgate/v1/event\0" + sha256(b"\0" + event).digest())
        return b"\1" + self.public + signature + len(self._certificate).to_bytes(2) + self._certificate


class Sample:
    """Events queue up on `events` until something needs their answers, so most blocks hold many entries."""

    def __init__(self, folder, ahead=0):
        self.folder, self.ahead = folder, ahead
        self._ids, self._verdicts, self._open = count(), [], None
        if not (folder / "state").exists():
            self.cli("init")
        self.id = wire.Deployment(folder / "state/admin.json").id
        self.keys = {"admin": Key.read(folder / "state/admin.json")}

    def now(self):
        return time.time_ns() // 1000 + self.ahead

    def date(self, after):
        return datetime.fromtimestamp((self.now() + after) / SECOND, UTC).date().isoformat()

    def wait(self, duration):
        self.set_clock(self.ahead + duration)

    def set_clock(self, ahead):
        """Put the gate's clock this far ahead of the machine's, and let it decide what is then due."""
        self.decide()
        self.ahead = ahead
        self.decide()

    def scope(self, name, policy=None, **source):
        scope = Scope(self, name)
        if policy:
            scope.apply(policy, **source)
        return scope

    def key(self, name):
        return self.keys.get(name) or Key.named(name)

    def record(self, kind, by, payload=NOTHING, **fields):
        """The value and seal of a record on `events`. A payload is a JSON value, or its bytes."""
        if type(payload) is not bytes:
            payload = b"" if payload is NOTHING else json.dumps(payload, separators=(",", ":")).encode()
        salt, digest = (_SALT, sha256(_SALT + payload).digest()) if payload else (b"", b"")
        empty = {
            each["name"]: _EMPTY[each["type"]] if type(each["type"]) is str else []
            for each in wire.SCHEMAS[kind]["fields"]
        }
        head = {"deployment": self.id, "id": f"e{next(self._ids)}", "time": self.now(), "digest": digest}
        event = wire.encode(kind, empty | head | fields)
        return wire.encode("submission", {"event": event, "salt": salt, "payload": payload}), self.key(by).seal(event)

    def put(self, value, seal, scope="", skip=0):
        """Append a record to `events`, after `skip` offsets that hold none."""
        self._opened()[1].execute(
            "INSERT INTO events SELECT coalesce(max(position) + 1, 0) + ?, ?, ?, ?, ? FROM events",
            (skip, int(time.time()), scope.encode(), seal, value),
        )

    def decide(self):
        """Have the gate decide all that is queued, and give every verdict so far."""
        gate, log = self._opened()
        list(gate.verdicts(start=1 << 40))  # a reader that finds nothing new acts as the gate
        rows = log.execute("SELECT value FROM verdicts WHERE position >= ?", (len(self._verdicts),))
        self._verdicts += [wire.decode(value) for (value,) in rows.fetchall()]
        return self._verdicts

    def connect(self, scope):
        self.decide()
        return callgate.connect(directory=self.folder / "state", scope=scope, clock=self.now)

    def cli(self, *arguments):
        """A command goes by the machine's clock, so one that opens the log must wait until the gate does too."""
        self.close()
        command = [sys.executable, "-m", "callgate", *arguments]
        done = subprocess.run(command, cwd=self.folder, env={"CALLGATE_DIR": "state"}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def close(self):
        if self._open:
            self.decide()
            for each in self._open:
                each.close()
            self._open = None

    def _opened(self):
        if not self._open:
            gate = callgate.connect(directory=self.folder / "state", clock=self.now)
            self._open = gate, sqlite3.connect(self.folder / "state/log.db", isolation_level=None)
            self._open[1].execute("PRAGMA synchronous = OFF")
        return self._open


class Scope:
    """The empty name stands for the whole deployment."""

    def __init__(self, sample, name):
        self.sample, self.name, self._policies, self._freezes = sample, name, 0, 0

    def send(self, kind, by, payload=NOTHING, **fields):
        self.sample.put(*self.sample.record(kind, by, payload, scope=self.name, **fields), self.name)

    def control(self, kind, payload=NOTHING, by="admin", **fields):
        self.send(kind, by, payload, **{"partition": -1 if self.name else 0} | fields)

    def offer(self, policy, files=None, protect=(), **fields):
        """Send a policy that may be refused."""
        source = {"text": textwrap.dedent(policy), "file": "policy.yaml", "files": files or {}, "protect": protect}
        self.control("policy-change", source, **{"replaces": self._policies} | fields)

    def apply(self, policy, **source):
        self.offer(policy, **source)
        self._policies += 1
        applied = [each for each in self.sample.decide() if each["event"]][-1]
        assert applied["decision"] == "ALLOW", f"the policy of {self.name!r} does not load"

    def add_key(self, name, kinds=KINDS, **fields):
        self.control("key-change", **{"key": self.sample.key(name).public, "principal": name, "kinds": kinds} | fields)

    def revoke_key(self, name):
        self.control("key-change", key=self.sample.key(name).public, revoked=True)

    def freeze(self, frozen=True, **what):
        self.control("freeze", frozen=frozen, replaces=self._freezes, **what)
        self._freezes += 1

    def give(self, name, key, value=True, by="office", **fields):
        self.send("fact", by, {"key": key, "value": value}, name=name, **fields)

    def run(self, id, by="bot", about=NOTHING, **fields):
        self.send("run-start", by, about, run=id, **fields)
        return Run(self, id, fields.get("delegate", by))


class Run:
    def __init__(self, scope, id, actor):
        self.scope, self.id, self.actor = scope, id, actor
        self._calls, self._claims = count(1), count(1)

    def nonce(self):
        return f"nonce-number-{next(self._claims):03}".encode()

    def send(self, kind, payload=NOTHING, by=None, **fields):
        self.scope.send(kind, by or self.actor, payload, run=self.id, **fields)

    def new(self, tool, args, id=None):
        """A call that nothing has been sent about yet."""
        return Call(self, f"{self.id}-{next(self._calls)}" if id is None else id, tool, args)

    def ask(self, tool, args, id=None, **fields):
        return self.new(tool, args, id).ask(**fields)

    def claim(self, tool, args, id=None, **fields):
        return self.new(tool, args, id).claim(**fields)

    def call(self, tool, args, result="done", id=None, **fields):
        return self.claim(tool, args, id).report(result, **fields)

    def child(self, id, delegate="helper", **fields):
        return self.scope.run(id, self.actor, parent=self.id, delegate=delegate, **fields)

    def end(self, conclusion=NOTHING, by=None):
        self.send("run-end", conclusion, by)

    def revoke(self, by=None):
        self.send("revocation", by=by)


class Call:
    """Each method sends one event about the call, and gives the call back. No tool ever runs."""

    def __init__(self, run, id, tool, args):
        self.run, self.id, self.tool, self.args, self._nonce = run, id, tool, args, b""

    def send(self, kind, payload=NOTHING, **fields):
        self.run.send(kind, payload, call=self.id, **fields)
        return self

    def ask(self, **fields):
        return self.send("intent", self.args, tool=self.tool, **fields)

    def claim(self, kind="intent", nonce=None, **fields):
        self._nonce = nonce or self.run.nonce()
        return self.send(kind, self.args, tool=self.tool, nonce=self._nonce, **fields)

    def execute(self, **fields):
        return self.claim("execution", **fields)

    def report(self, result="done", status="succeeded", **fields):
        return self.send("result", result, **{"nonce": self._nonce, "status": status} | fields)

    def fail(self, message="it broke", **error):
        return self.report({"type": "RuntimeError", "message": message, **error}, "failed")

    def give_up(self, **fields):
        return self.report(NOTHING, "not_started", **fields)

    def lose(self):
        return self.report(NOTHING, "unknown")

    def approve(self, by="dana", note="", approve=True, **fields):
        return self.send("approval", _noted(note), by=by, approve=approve, **{"hold": self._hold()} | fields)

    def reject(self, by="dana", note=""):
        return self.approve(by, note, approve=False)

    def cancel(self, by=None):
        return self.send("cancel", by=by)

    def resolve(self, outcome, note="", by="admin"):
        return self.send("resolution", _noted(note), by=by, outcome=outcome)

    def effect(self, details=NOTHING, by="office"):
        return self.send("effect", details, by=by, tool=self.tool)

    def _hold(self):
        """The number of the entry that last put the call on hold. Every entry has one verdict, of its number."""
        hold, before, scope = 0, "none", self.run.scope
        for each in scope.sample.decide():
            if (each["scope"], each["run"], each["call"]) == (scope.name, self.run.id, self.id):
                state = each.get("state", "running")
                hold, before = each["sequence"] if state == "held" != before else hold, state
        return hold


def _noted(note):
    return {"note": note} if note else NOTHING
