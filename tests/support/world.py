"""A deployment to test against, on either log, with tools whose effects are counted outside callgate."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import callgate
from callgate.client.connection import open_log
from callgate.client.credentials import read_credentials
from callgate.client.modes import BLOCKING
from callgate.client.state_directory import StateDirectory
from callgate.client.transport.envelope import seal_envelopes
from callgate.ledger.follower import Follower
from callgate.ledger.reader import LedgerReader
from callgate.log import background
from callgate.log.kafka.topics import delete_topics
from callgate.log.protocol import run_now
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.proof.trust import PartitionRef
from callgate.worker.gate_service import GateService


class World:
    """With a broker, the processors run in this process on their own connections, without Faust."""

    def __init__(self, folder, broker=None, partitions=1):
        self.folder, self.broker = Path(folder), broker
        self.home = StateDirectory(self.folder / "state")
        self.policy_file = self.folder / "policy.yaml"
        self.env = {**os.environ, "CALLGATE_DIR": str(self.home.path)}
        self._effects = self.folder / "effects.jsonl"
        self._effects.touch()
        self._gates, self._services = [], None
        if broker:
            self.prefix = f"test-{uuid.uuid4().hex[:12]}"
            self.home.create_on_kafka(broker, self.prefix, partitions)
            self.start()
        else:
            self.home.create_embedded()

    def connect(self, policy=None, **options):
        """A client of its own, as another process would have. `policy` is the text of one to apply."""
        if policy is not None:
            self.policy_file.write_text(textwrap.dedent(policy))
            options["policy"] = self.policy_file
        if "credentials" not in options:
            options["directory"] = self.home.path
        self._gates.append(callgate.connect(**options))
        return self._gates[-1]

    def apply(self, policy, scope=""):
        from callgate.policy.rulings import PolicySource

        return self.connect().admin.apply(PolicySource(textwrap.dedent(policy)), scope)

    def did(self, tool, args=None, result="done"):
        """What a tool's body calls to have its effect."""
        with self._effects.open("a") as file:
            file.write(json.dumps([tool, args], default=str) + "\n")
        return result

    def effects(self, tool=None):
        """The arguments of every effect so far, of all processes."""
        rows = map(json.loads, self._effects.read_text().splitlines())
        return [args for name, args in rows if tool in (None, name)]

    def call(self, run, tool, args, result="done", id=None):
        """Call a tool that only counts its effect and gives `result`."""
        return run.guard(tool, args, lambda decided: self.did(tool, decided, result), id=id)

    def python(self, code, *args):
        """Run code in a new process, with `gate` and `did` at hand."""
        preamble = (
            "import callgate, json, os, sys\ngate = callgate.connect()\n"
            f"def did(tool, args=None, result='done'):\n    with open({str(self._effects)!r}, 'a') as f:\n"
            "        f.write(json.dumps([tool, args]) + '\\n')\n    return result\n"
        )
        command = [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, args)]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)

    def cli(self, *args, status=0, **env):
        """Run the real command, and check its exit status."""
        command = [sys.executable, "-m", "callgate", *map(str, args)]
        done = subprocess.run(command, env=self.env | env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def send(self, gate, principal, event, payload=b""):
        """Send an event as a client in another language would, and give its verdict."""
        event.scope = event.scope or gate.scope
        return run_now(gate.connection.ask(BLOCKING, gate.signer(principal), event, payload))

    def message(self, gate, signer, event, payload=b"", time=None, deployment=None):
        """A record for `events`, to write straight to the topic with `inject`."""
        connection = gate.connection
        envelope = connection.envelope(signer, event, payload)
        seal_envelopes([envelope], deployment or connection.trust.deployment, time or connection.transport.now())
        return event.scope.encode(), envelope.value(), envelope.seal

    def inject(self, topic, *messages, partition=0):
        """Write records as anybody with access to the log could. Events are decided before this returns."""
        with self.log() as log:
            offset = log.run(log.append(topic, partition, messages)).offset
        if topic == "events":
            eventually(lambda: any(p.entry.offset >= offset for p in self.decoded_entries(partition)))

    def decoded_entries(self, partition=0):
        """The whole ledger, with its values."""
        self._gates[0].connection.transport.refresh()
        with self.log() as log:
            reader = LedgerReader(log, PartitionRef(self.home.credentials().trust(), partition))
            return [decoded for block in reader.blocks() for decoded in log.run(reader.decoded_entries(block))]

    def last_code(self):
        """Why the latest refusal was one."""
        return next(p.entry.code for p in reversed(self.decoded_entries()) if p.entry.decision == "BLOCK")

    @contextlib.contextmanager
    def log(self):
        log = open_log(self.home.credentials())
        try:
            yield log
        finally:
            log.run(log.close())

    def start(self):
        if self.broker:
            self._services = background.finish(_begin(self._serve()))

    def stop(self):
        """Returns once the processors have stopped, so that none meets what a test sets up next."""
        services, self._services = self._services, None
        if services:
            background.finish(_end(services))

    def restart(self):
        """Every processor and client forgets all that it knew."""
        self.stop()
        for gate in self._gates:
            gate.close()
        self.start()

    def close(self):
        for gate in self._gates:
            gate.close()
        self.stop()
        if self.broker:
            with self.log() as log:
                log.run(delete_topics(log.broker, self.prefix))

    async def _serve(self):
        credentials = read_credentials(self.home.gate)
        log, trust, signer = open_log(credentials), credentials.trust(), credentials.signer()
        try:
            async with asyncio.TaskGroup() as group:
                for partition_ref in (PartitionRef(trust, partition) for partition in range(trust.partitions)):
                    group.create_task(GateService(log, partition_ref, signer).run())
                    for processor in (CORRELATOR, ASSURANCE):
                        group.create_task(_follow(Follower(log, partition_ref, processor, signer)))
        finally:
            await log.close()


async def _begin(work):
    return asyncio.create_task(work)


async def _end(task):
    """Raises the fault of a task that had already failed."""
    if task.cancel():
        await asyncio.wait([task], timeout=10)
    else:
        task.result()


async def _follow(follower):
    await follower.start()
    while True:
        await follower.advance(1)


def eventually(condition, timeout=15):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value
