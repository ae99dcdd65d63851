import contextlib
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fill import Filler
from callgate.client.credentials import read_credentials
from callgate.clock import wall_clock
from callgate.ledger.follower import Follower
from callgate.ledger.publisher import unseal
from callgate.ledger.writer import GateWriter
from callgate.log.protocol import scan
from callgate.proof.trust import PartitionRef
from callgate.records.times import HOUR

POLICY = """
version: 1
name: desk
principals: {bot: [agent], other: [agent], dana: [finance]}
tools:
  find:
    effect: read
    args: {order: string}
    returns: {id: string}
    records:
      orders: {key: result.id, value: result}
  refund: {effect: write, args: {order: string, amount: integer}}
  ship: {effect: write, args: {order: string}}
  slow: {effect: write, args: {order: string}, timeout: 200ms}
rules:
  - {allow: [find, refund, slow], roles: [agent]}
  - {allow: [ship], roles: [agent], when: 'fact("orders", args.order).id == args.order'}
  - {approve: [refund], when: args.amount > 200, by: finance, within: 15m}
limits:
  - {name: per-order, tools: [refund], per: args.order, sum: args.amount, max: 100000, window: 1d}
"""
SMALL, LARGE = {"order": "o-1", "amount": 5}, {"order": "o-1", "amount": 500}


def partition_ref(world, partition=0):
    return PartitionRef(world.home.credentials().trust(), partition)


def gate_signer(world):
    return read_credentials(world.home.gate).signer()


def started(world, log, processor=None, publishing=False):
    """A follower that has its snapshot and no more or, without a fold, a gate that has caught up."""
    signer = gate_signer(world)
    follower = Follower(log, partition_ref(world), processor, signer if publishing else None) if processor else None
    follower = follower or GateWriter(log, partition_ref(world), signer)
    log.run(follower.start())
    return follower


def filler(world, **options):
    """It writes an hour ago, and is the only gate."""
    world.stop()
    return contextlib.closing(Filler(world.home, wall_clock() - HOUR, **options))


def published(world, stream, partition=0):
    with world.log() as log:
        return [
            unseal(partition_ref(world, partition), stream, record) for record in scan(log, stream.topic, partition)
        ]


def scrape(port):
    """Each metric's samples, by their labels' values in the order of the labels' names."""
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    found = {}
    for sample in (sample for family in families for sample in family.samples):
        found.setdefault(sample.name, {})[tuple(value for _, value in sorted(sample.labels.items()))] = sample.value
    return found


class Altered:
    """A real log that counts what is read from it, and hides the records that `lost(topic, record)` picks."""

    def __init__(self, log, lost=lambda topic, record: False):
        self._log, self.lost, self.counts = log, lost, {}

    def __getattr__(self, name):
        return getattr(self._log, name)

    async def read(self, topic, partition, offset, wait=0):
        while records := await self._log.read(topic, partition, offset, wait):
            self.counts[topic] = self.counts.get(topic, 0) + len(records)
            if kept := [record for record in records if not self.lost(topic, record)]:
                return kept
            offset = records[-1].offset + 1
        return []
