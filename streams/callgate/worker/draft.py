"""The next block, while its entries are being decided."""

import time

from callgate.processors.fold import Place, key_of_run
from callgate.processors.gate.answer import answer
from callgate.processors.gate.decide import complete, size_of
from callgate.records.codec import encode
from callgate.records.events import KeyChange
from callgate.records.ledger import Posting
from callgate.records.verdicts import Answer

# A block is closed once it holds this much. Readers take a block at a time.
BLOCK_BYTES = 2 * 1024 * 1024


class Draft:
    """The lists are complete after `settle`."""

    def __init__(self, place: Place) -> None:
        self._deployment, self._partition = place.trust.deployment, place.partition
        self._unsettled: list[Posting] = []
        self.began = time.monotonic()
        self.size = 0  # in bytes, roughly
        self.leaves: list[bytes] = []
        self.private: list[bytes] = []  # in the clear
        self.runs: list[bytes] = []  # whose key encrypts each private part; empty where there is none
        self.answers: list[Answer] = []
        self.others: list[Posting] = []  # what was accepted, and concerns no call

    def add(self, posting: Posting) -> bool:
        """An outline will do. Returns whether the block is full."""
        entry = posting.entry
        self._unsettled.append(posting)
        self.size += len(entry.event) + len(entry.seal) + 256 * len(entry.rules) + 100
        self.size += size_of(posting.private, entry.changes)
        return self.size >= BLOCK_BYTES

    def settle(self) -> None:
        """Keep only the bytes of what was added, so that the next entries reuse memory that is still in the cache."""
        postings, self._unsettled = self._unsettled, []
        self.private += [complete(each) for each in postings]
        self.leaves += [encode(each.entry) for each in postings]
        self.runs += [key_of_run(each.scope, each.run) if each.private else b"" for each in postings]
        self.answers += [answer(self._deployment, self._partition, each) for each in postings]
        self.others += [each for each in postings if each.entry.state == "none" and each.entry.decision == "ALLOW"]

    def revoked(self) -> list[bytes]:
        """The keys that the block revokes for the whole deployment."""
        accepted = (each.event for each in self.others)
        return [event.key for event in accepted if isinstance(event, KeyChange) and event.revoked and not event.scope]
