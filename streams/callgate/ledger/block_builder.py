"""Collecting entries into the next block, with all that is needed to store it and to publish its verdicts."""

import time

from callgate.processors.gate.decide import size_of
from callgate.processors.gate.pipeline import BATCH
from callgate.processors.gate.verdicts import answer
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry
from callgate.records.routing import key_of_run
from callgate.records.verdicts import Answer

# A block is closed once it holds this much. Readers take a block at a time.
BLOCK_BYTES = 2 * 1024 * 1024


class BlockBuilder:
    """A block that is being built. Its lists have one item for each entry, once `encode_added` has been called."""

    def __init__(self, partition_ref: PartitionRef) -> None:
        self._deployment, self._partition = partition_ref.trust.deployment, partition_ref.partition
        self._added: list[DecodedEntry] = []
        self.began = time.monotonic()
        self.size = 0  # in bytes, roughly
        self.leaves: list[bytes] = []
        self.private: list[bytes] = []  # in the clear
        self.runs: list[bytes] = []  # whose key encrypts each private part; empty where there is none
        self.answers: list[Answer] = []
        self.others: list[DecodedEntry] = []  # the accepted entries that concern no call

    def add(self, decoded: DecodedEntry) -> bool:
        """Add the next entry, and say whether the block is full."""
        entry = decoded.entry
        self._added.append(decoded)
        self.size += len(entry.event) + len(entry.seal) + 256 * len(entry.rules) + 100
        self.size += size_of(decoded.private, entry.changes)
        if len(self._added) >= BATCH:
            self.encode_added()
        return self.size >= BLOCK_BYTES

    def encode_added(self) -> None:
        """Encode the entries that were added and drop their objects, so that the next reuse memory that is cached."""
        decoded_entries, self._added = self._added, []
        self.private += [each.encoded_private for each in decoded_entries]
        self.leaves += [encode(each.entry) for each in decoded_entries]
        self.runs += [key_of_run(each.scope, each.run) if each.private else b"" for each in decoded_entries]
        self.answers += [answer(self._deployment, self._partition, each) for each in decoded_entries]
        self.others += [
            each for each in decoded_entries if each.entry.state == "none" and each.entry.decision == "ALLOW"
        ]

    def revoked(self) -> list[bytes]:
        """List the keys that the block revokes for the whole deployment."""
        return [key for each in self.others if (key := each.revoked_key)]
