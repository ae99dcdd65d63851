"""Where a record goes: which partition holds a scope, and which record key a run's records have."""

from functools import lru_cache
from struct import iter_unpack

_SEED, _MULTIPLIER, _32_BITS = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


@lru_cache(maxsize=16384)
def partition_of(scope: str, partitions: int) -> int:
    """Apply the Java client's rule for a record whose key is the scope. The default of librdkafka differs."""
    return (_murmur2(scope.encode()) & 0x7FFFFFFF) % partitions


def key_of_run(scope: str, run: str) -> bytes:
    """Give the record key of all that concerns a run. It is unambiguous, because a scope has no slash."""
    return f"{scope}/{run}".encode()


def _murmur2(data: bytes) -> int:
    """Hash as Kafka does. It is written out so that the offline verifier needs no Kafka client."""
    whole = len(data) - len(data) % 4
    digest = _SEED ^ len(data)
    for (word,) in iter_unpack("<I", data[:whole]):
        word = word * _MULTIPLIER & _32_BITS
        digest = (digest * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _32_BITS
    if tail := data[whole:]:
        digest = (digest ^ int.from_bytes(tail, "little")) * _MULTIPLIER & _32_BITS
    digest = (digest ^ digest >> 13) * _MULTIPLIER & _32_BITS
    return digest ^ digest >> 15
