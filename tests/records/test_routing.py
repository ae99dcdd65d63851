import random

from aiokafka.partitioner import murmur2

from callgate.records.routing import partition_of


def test_a_scope_has_the_partition_that_a_kafka_client_gives_its_key():
    rng = random.Random(1)
    for length in range(2000):
        scope = "".join(rng.choices("abcXYZ019_.:@-é", k=length % 130))
        assert partition_of(scope, 997) == (murmur2(scope.encode()) & 0x7FFFFFFF) % 997
