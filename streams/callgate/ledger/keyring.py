"""Data keys: private values are stored encrypted under a key of their run, so that deleting it erases them.

A ciphertext starts with its key's offset on `keys`. Finding a key then takes one read, however long the history.
"""

import os
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from struct import iter_unpack
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from callgate.log.protocol import Log, Record
from callgate.log.search import between
from callgate.records.codec import Unreadable, decode, encode
from callgate.records.ledger import DataKey

_CACHED = 20_000
# A key that is set up for use takes kilobytes, so only the busiest are kept that way.
_aes = lru_cache(maxsize=512)(AESGCM)


class Cipher:
    """AES-GCM under one data key. A ciphertext is the key's offset (8 bytes), the nonce (12), and the data and tag."""

    __slots__ = ("_key", "_offset")

    def __init__(self, offset: int, key: bytes) -> None:
        _aes(key)  # refuses a key of the wrong length
        self._offset, self._key = offset.to_bytes(8), key

    def encrypt(self, plain: bytes, nonce: bytes = b"") -> bytes:
        """A nonce, if given, is 12 random bytes that nothing else has used."""
        nonce = nonce or os.urandom(12)
        return self._offset + nonce + _aes(self._key).encrypt(nonce, plain, None)

    def decrypt(self, stored: bytes) -> bytes | None:
        try:
            return _aes(self._key).decrypt(stored[8:20], stored[20:], None)
        except InvalidTag:
            return None


class Keyring:
    """Makes, finds and caches the data keys of one partition."""

    def __init__(self, log: Log, partition: int) -> None:
        self._log, self._partition = log, partition
        self._records: OrderedDict[int, Record | None] = OrderedDict()
        self._ciphers: OrderedDict[int, Cipher] = OrderedDict()
        self._run_ciphers: OrderedDict[bytes, Cipher] = OrderedDict()
        self._deleted: set[bytes] = set()
        self._erased: set[bytes] = set()
        self._deletions_offset = 0

    async def make(self, name: bytes) -> Cipher:
        """Store a new key, which replaces any other of that name. It is durable before it is used."""
        key = os.urandom(32)
        ack = await self._log.append("keys", self._partition, [(name, encode(DataKey(key)), b"")])
        return Cipher(ack.offset, key)

    async def encrypt(self, runs: Sequence[bytes], plains: Sequence[bytes]) -> list[bytes]:
        """Encrypt each value under the key of its run, which is stored first. A value with no run gives empty bytes."""
        ciphers = await self._for_runs(filter(None, dict.fromkeys(runs)))
        nonces = iter_unpack("12s", os.urandom(12 * len(runs)))
        parts = zip(runs, plains, nonces, strict=True)
        return [ciphers[run].encrypt(plain, nonce) if run else b"" for run, plain, (nonce,) in parts]

    async def _for_runs(self, runs: Iterable[bytes]) -> dict[bytes, Cipher]:
        """This writer's key for each run. Names are random, so that racing gates never overwrite each other's."""
        found = {run: self._run_ciphers.get(run) for run in runs}
        if new := {run + b"/" + os.urandom(8).hex().encode(): run for run, cipher in found.items() if cipher is None}:
            keys = {name: os.urandom(32) for name in new}
            start = await self._log.end("keys", self._partition) if len(new) > 1 else None
            ack = await self._log.append(
                "keys", self._partition, [(n, encode(DataKey(k)), b"") for n, k in keys.items()]
            )
            offsets = dict(zip(keys, range(ack.offset - len(keys) + 1, ack.offset + 1), strict=True))
            if start is not None and start + len(keys) != ack.offset + 1:  # another writer came between
                stored = await between(self._log, "keys", self._partition, start, ack.offset + 1)
                offsets = {record.key: record.offset for record in stored}
            for name, run in new.items():
                found[run] = self._run_ciphers[run] = Cipher(offsets[name], keys[name])
            _trim(self._run_ciphers)
        return {run: cipher for run, cipher in found.items() if cipher}

    def retire(self, run: bytes) -> None:
        """Stop encrypting under a run's key, because the run is forgotten or is being erased."""
        self._run_ciphers.pop(run, None)

    async def decrypt(self, stored: bytes) -> bytes | None:
        """Decrypt a stored value. Returns None if its key is gone, or does not open it."""
        offset = int.from_bytes(stored[:8])
        cipher = self._ciphers.get(offset) or await self._fetch(offset)
        return cipher.decrypt(stored) if cipher else None

    async def honour_deletions(self) -> None:
        """Read `keys` for deletions, and stop using the deleted keys.

        Kafka serves a deleted key until it compacts the topic, so code that shows values to people calls this first.
        """
        while records := await self._log.read("keys", self._partition, self._deletions_offset):
            self._deletions_offset = records[-1].offset + 1
            if deleted := {record.key for record in records if not record.value}:
                self._deleted |= deleted
                self._erased.update(map(run_of_key, deleted))
                self._ciphers.clear()

    def was_erased(self, run: bytes) -> bool:
        """Whether `honour_deletions` has seen a key of this run deleted."""
        return run in self._erased

    async def _fetch(self, offset: int) -> Cipher | None:
        if offset not in self._records:
            _trim(self._records)
            if offset < await self._log.end("keys", self._partition):
                records = await self._log.read("keys", self._partition, offset)
                self._records.update((record.offset, record) for record in records)
            self._records.setdefault(offset, None)
        record = self._records[offset]
        if record is None or record.key in self._deleted:
            return None
        try:
            cipher = self._ciphers[offset] = Cipher(offset, decode(record.value, DataKey).key)
        except (Unreadable, ValueError):
            return None
        _trim(self._ciphers)
        return cipher


def run_of_key(name: bytes) -> bytes:
    return name.rpartition(b"/")[0]


def _trim(cache: OrderedDict[Any, Any]) -> None:
    while len(cache) > _CACHED:
        cache.popitem(last=False)
