"""The next block, while its entries are being decided."""

import time

from callgate.processors.gate.answer import answer
from callgate.processors.gate.decide import complete, size_of
from callgate.proof.trust import PartitionRef
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry
from callgate.records.routing import key_of_run
from callgate.records.verdicts import Answer

# A block is closed once it holds this much. Readers take a block at a time.
BLOCK_BYTES = 2 * 1024 * 1024


class BlockBuilder:
    """The lists are complete after `settle`."""

    def __init__(self, partition_ref: PartitionRef) -> None:
        self._deployment, self._partition = partition_ref.trust.deployment, partition_ref.partition
        self._unsettled: list[DecodedEntry] = []
        self.began = time.monotonic()
        self.size = 0  # in bytes, roughly
        self.leaves: list[bytes] = []
        self.private: list[bytes] = []  # in the clear
        self.runs: list[bytes] = []  # whose key encrypts each private part; empty where there is none
        self.answers: list[Answer] = []
        self.others: list[DecodedEntry] = []  # what was accepted, and concerns no call

    def add(self, decoded: DecodedEntry) -> bool:
        """An outline will do. Returns whether the block is full."""
        entry = decoded.entry
        self._unsettled.append(decoded)
        self.size += len(entry.event) + len(entry.seal) + 256 * len(entry.rules) + 100
        self.size += size_of(decoded.private, entry.changes)
        return self.size >= BLOCK_BYTES

    def settle(self) -> None:
        """Keep only the bytes of what was added, so that the next entries reuse memory that is still in the cache."""
        decoded_entries, self._unsettled = self._unsettled, []
        self.private += [complete(each) for each in decoded_entries]
        self.leaves += [encode(each.entry) for each in decoded_entries]
        self.runs += [key_of_run(each.scope, each.run) if each.private else b"" for each in decoded_entries]
        self.answers += [answer(self._deployment, self._partition, each) for each in decoded_entries]
        self.others += [
            each for each in decoded_entries if each.entry.state == "none" and each.entry.decision == "ALLOW"
        ]

    def revoked(self) -> list[bytes]:
        """The keys that the block revokes for the whole deployment."""
        return [key for each in self.others if (key := each.revoked_key)]
