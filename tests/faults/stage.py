"""A deployment with its worker and client processes, and the journal that they write."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from msgspec.structs import replace

import callgate
from callgate.client.credentials import read_credentials, write_secret
from callgate.client.state_directory import StateDirectory
from callgate.log.kafka.topics import delete_topics
from callgate.policy.rulings import PolicySource
from callgate.records.routing import partition_of
from tests.faults.child import DEATH, dials_in
from tests.faults.workload import POLICY, ROLES, TOOLS
from tests.support.relay import Relay

ROOT = Path(__file__).parents[2]
CAST = ("agent", "agent", "async-agent", "async-agent", "executor", "executor", "office")
SMALL_CAST = ("agent", "async-agent", "executor", "executor", "office")
PARTITIONS = 2
_DISK = "512m"


class Actor:
    """A process that can be started again. On Kafka it has a link of its own."""

    def __init__(self, stage, name, role, credentials):
        self.name, self.role, self.process, self._stage, self._lives = name, role, None, stage, 0
        self.link = stage.enter_context(Relay(stage.broker)) if stage.broker else None
        self._dials = stage.folder / f"{name}.dials"
        self.dials = dials_in(self._dials)
        self._files = [stage.folder / f"{name}-{number}.json" for number in range(len(credentials))]
        for file, each in zip(self._files, credentials, strict=True):
            write_secret(file, (replace(each, address=self.link.address) if self.link else each).text())
        stage.callback(self.kill)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def start(self):
        stage = self._stage
        self._lives += 1
        self._log, self.dials[DEATH] = stage.folder / f"{self.name}.{self._lives}.log", 0
        orders = {"name": self.name, "role": self.role, "credentials": self._files, "dials": self._dials}
        orders |= {"journal": stage.pipe, "seed": f"{stage.seed}/{self._log.stem}", "without": stage.without}
        command = [sys.executable, "-m", "tests.faults.child", json.dumps(orders, default=str)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[stage.pipe]
            )

    def kill(self):
        if process := self.process:
            self.process = None
            process.kill()
            process.communicate()

    def revive(self):
        """As a supervisor would. Returns why it had ended, unless that was ordered or is documented."""
        if self.process is None or self.process.poll() is None:
            return None
        status, said, ordered = self.process.returncode, self.output, self.dials[DEATH]
        self.kill()
        self.start()
        no_broker_at_start = self.role == "worker" and "is unavailable" in said and "partitions" not in said
        if (ordered and status == -9) or (no_broker_at_start and "Traceback" not in said):
            return None
        return f"{self.name} ended with status {status}: {said[-600:]}"


class Stage(contextlib.ExitStack):
    """With no `broker` it is embedded, on a small disk of its own if `mount` is set and allowed."""

    def __init__(self, folder, seed, broker=None, cluster=None, cast=CAST, without=(), mount=False):
        super().__init__()
        self.folder, self.seed, self.cluster, self.without = Path(folder), seed, cluster, list(without)
        self.broker = cluster.address if cluster else broker
        self.disk, self._cast, self._mount = self.folder / "disk", cast, mount
        self.home = StateDirectory(self.disk / "state")
        self.workers, self.clients, self.rival, self.journal = [], [], None, []
        names = (f"team-{number}" for number in itertools.count())
        wanted = range(PARTITIONS if self.broker else 1)
        self.scopes = [next(name for name in names if partition_of(name, PARTITIONS) == each) for each in wanted]

    def __enter__(self):
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        return self

    def _open(self):
        self.disk.mkdir(parents=True)
        reading, self.pipe = os.pipe()
        self._reader = threading.Thread(target=self._read, args=[reading], daemon=True)
        self._reader.start()
        self.callback(self.stop)
        if self.broker:
            prefix = f"faults-{uuid.uuid4().hex[:12]}"
            self.home.create_on_kafka(self.broker, prefix, PARTITIONS)
        else:
            mount = ["mount", "-t", "tmpfs", "-o", f"size={_DISK}", "tmpfs", self.disk]
            if self._mount and subprocess.run(mount, capture_output=True).returncode == 0:
                self.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
            self.home.create_embedded()
        self.gate = self.enter_context(callgate.connect(directory=self.home.path, timeout=60))
        if self.broker:
            if not self.cluster:
                log = self.gate.connection.log
                self.callback(lambda: log.run(delete_topics(log.broker, prefix)))
            keys = [read_credentials(self.home.gate)]
            self.workers = [Actor(self, f"worker-{number}", "worker", keys) for number in range(PARTITIONS)]
            self.rival = Actor(self, "rival", "rival", keys)
            for worker in self.workers:
                worker.start()
        self.gate.admin.apply(PolicySource(POLICY))
        for number, role in enumerate(self._cast):
            principal, kinds, _ = ROLES[role]
            keys = [self.gate.admin.add_key(principal, scope, kinds) for scope in self.scopes]
            self.clients.append(Actor(self, f"{role}-{number}", role, keys))
        for client in self.clients:
            client.start()

    def _read(self, descriptor):
        with open(descriptor, "rb") as lines:
            for line in lines:
                self.journal.append(json.loads(line))

    @property
    def actors(self):
        return [*self.clients, *self.workers, *([self.rival] if self.rival else [])]

    @property
    def agents(self):
        return [actor for actor in self.clients if actor.role.endswith("agent")]

    def note(self, kind, **fields):
        self.journal.append({"kind": kind, "at": time.monotonic(), **fields})

    def tick(self):
        time.sleep(0.05)
        for actor in self.actors:
            if why := actor.revive():
                self.note("crash", why=why)

    def await_work(self, patience):
        """Until every tool has had a new effect in every scope. What has not by then goes in the journal."""
        missing, read = set(itertools.product(self.scopes, TOOLS)), len(self.journal)
        deadline = time.monotonic() + patience
        while missing and time.monotonic() < deadline:
            self.tick()
            news = self.journal[read:]
            read += len(news)
            missing -= {(each["scope"], each["tool"]) for each in news if each["kind"] == "effect"}
        if missing:
            self.note("stall", missing=sorted(missing), patience=patience)

    def stop(self):
        """Afterwards the journal is complete."""
        for actor in self.actors:
            actor.kill()
        if self.pipe is not None:
            os.close(self.pipe)
            self.pipe = None
            self._reader.join()
