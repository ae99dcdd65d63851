"""Making a long ledger quickly. Every entry is a real signed event, decided by the real gate.

home = deployment(folder, broker)    # embedded without a broker
fill(home, 1_000_000)
"""

import contextlib
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from callgate.client.connection import open_log
from callgate.client.credentials import read_credentials, write_secret
from callgate.client.state_directory import StateDirectory
from callgate.client.transport.envelope import Envelope, seal_envelopes
from callgate.clock import wall_clock
from callgate.ledger.follower import Follower
from callgate.ledger.writer import GateWriter
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import delete_topics
from callgate.log.protocol import Record
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef
from callgate.records.events import Event, Intent, KeyChange, PolicyChange, Result, RunEnd, RunStart
from callgate.records.identifiers import dated_run_id
from callgate.records.routing import partition_of
from callgate.records.times import SECOND

SCOPE, AGENT, TOOL = "default", "bot", "refund"
POLICY = """\
version: 1
name: filled
principals: {bot: [agent]}
tools:
  refund: {effect: write, args: {order: string, amount: integer}, timeout: 1h}
rules:
  - {allow: [refund], roles: [agent], when: args.amount <= 200}
"""
ARGS = {"order": "o-17", "amount": 120}
BATCH = 256

Sent = tuple[Event, bytes]


def deployment(folder: str | Path, broker: str | None = None, partitions: int = 1) -> StateDirectory:
    home = StateDirectory(folder)
    if broker:
        home.create_on_kafka(broker, f"bench-{uuid.uuid4().hex[:12]}", partitions)
    else:
        home.create_embedded()
    return home


def discard(home: StateDirectory) -> None:
    """Delete a deployment's topics."""
    log = open_log(home.credentials())
    if isinstance(log, KafkaLog):
        log.run(delete_topics(log.broker, log.prefix))
    log.run(log.close())


@contextlib.contextmanager
def kafka() -> Iterator[str]:
    """The broker in CALLGATE_TEST_BROKER, or a local one."""
    from tests.support.cluster import FULL_SPEED, LocalCluster

    if address := os.environ.get("CALLGATE_TEST_BROKER"):
        yield address
    else:
        with LocalCluster(jvm=FULL_SPEED) as cluster:
            yield cluster.address


def runs(now: Callable[[], int], calls: int = 4, finish: bool = True) -> Iterator[Sent]:
    """Endless runs: of 2 * calls + 2 events each or, where they are left open with their calls running, calls + 1."""
    args = json.encode(ARGS)
    for _ in count():
        run = dated_run_id(now(), os.urandom(6))
        yield RunStart(scope=SCOPE, run=run), b""
        for call in map(str, range(calls)):
            nonce = os.urandom(16)
            yield Intent(scope=SCOPE, run=run, call=call, tool=TOOL, nonce=nonce), args
            if finish:
                yield Result(scope=SCOPE, run=run, call=call, nonce=nonce, status="succeeded"), b'"done"'
        if finish:
            yield RunEnd(scope=SCOPE, run=run), b""


class Filler:
    """The only gate of `SCOPE`'s partition, on a clock of its own that moves `rate` events a second from `start`.

    A lean one leaves `events` and `verdicts` as they are once their records have expired, and takes a third of the
    disk. The first filler of a deployment applies `policy`, and registers `AGENT` with a key in the state folder.
    """

    def __init__(
        self, home: StateDirectory, start: int, rate: int = 1000, lean: bool = False, policy: str = POLICY
    ) -> None:
        gate, admin = read_credentials(home.gate), home.credentials()
        self.log, self.now, self.tick, self._lean = open_log(gate), start, SECOND // rate, lean
        self.partition_ref = PartitionRef(gate.trust(), partition_of(SCOPE, gate.trust().partitions))
        self.writer = GateWriter(self.log, self.partition_ref, gate.signer())
        self.log.run(self.writer.start())
        self.now = max(self.now, self.writer.state.time)
        if lean and self.writer.publisher:
            self.writer.publisher.next = sys.maxsize
        key_file = home.key_file(SCOPE, AGENT)
        if not key_file.exists():
            secret = SecretKey()
            made = replace(admin, principal=AGENT, scope=SCOPE, key=secret.to_text(), certificate=b"")
            write_secret(key_file, made.text())
            apply = PolicyChange(partition=self.partition_ref.partition, replaces=0), json.encode(PolicySource(policy))
            register = KeyChange(scope=SCOPE, key=secret.public, principal=AGENT, kinds=["agent"]), b""
            self.decide([apply, register], admin.signer())
        self.agent = read_credentials(key_file).signer()

    def decide(self, events: Iterable[Sent], signer: Signer | None = None) -> None:
        """Raises if the gate refuses one."""
        events, log, partition = iter(events), self.log, self.partition_ref.partition
        while envelopes := [Envelope(signer or self.agent, partition, *each) for each in islice(events, BATCH)]:
            self.now += self.tick * len(envelopes)
            seal_envelopes(envelopes, self.partition_ref.trust.deployment, self.now)
            messages = [(SCOPE.encode(), envelope.value(), envelope.seal) for envelope in envelopes]
            with getattr(log, "transaction", contextlib.nullcontext)():
                stored = [(b"", b"", b"")] * len(messages) if self._lean else messages
                first = log.run(log.append("events", partition, stored)).offset + 1 - len(messages)
                records = [Record(offset, *message) for offset, message in enumerate(messages, first)]
                verdicts = log.run(self.writer.step(records, self.now))
            if refused := [verdict for verdict in verdicts if verdict.decision == "BLOCK"]:
                raise RuntimeError(f"the gate refused entry {refused[0].sequence}")

    def follow(self) -> None:
        """Bring `calls` and `artifacts` up to date."""
        for processor in (CORRELATOR, ASSURANCE):
            follower = Follower(self.log, self.partition_ref, processor, self.writer.signer)
            self.log.run(follower.start())
            self.log.run(follower.catch_up())

    def close(self) -> None:
        self.log.run(self.writer.checkpoint())
        self.log.run(self.log.close())


def fill(
    home: StateDirectory, entries: int, *, calls: int = 4, rate: int = 1000, lean: bool = False, follow: bool = False
) -> None:
    """Add about this many entries of finished runs, at `rate` a second of ledger time and ending no later than now."""
    per_run = 2 * calls + 2
    start = wall_clock() - (entries + 2 * BATCH) * SECOND // rate
    with contextlib.closing(Filler(home, start, rate, lean)) as filler:
        if filler.now > start + BATCH * filler.tick:  # the ledger is already later, and its time cannot go back
            filler.tick = max(wall_clock() - filler.now, 0) // (entries + per_run)
        filler.decide(islice(runs(lambda: filler.now, calls), max(entries // per_run, 1) * per_run))
        if follow:
            filler.follow()
