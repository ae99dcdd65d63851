"""Which partition a scope's events go to."""

from functools import lru_cache


@lru_cache(maxsize=16384)
def partition_of(scope: str, partitions: int) -> int:
    """The Java client's rule for a record whose key is the scope. librdkafka's default differs."""
    if partitions == 1:
        return 0
    from aiokafka.partitioner import murmur2

    digest: int = murmur2(scope.encode())
    return (digest & 0x7FFFFFFF) % partitions
