import contextlib

import pytest

from tests.support.world import World


@pytest.fixture
def kafka(broker, tmp_path):
    """A deployment on Kafka with one partition, whose processors run in this process."""
    with contextlib.closing(World(tmp_path, broker)) as world:
        yield world


@pytest.fixture
def unserved(broker, tmp_path):
    """One with two partitions, that waits for a real worker."""
    with contextlib.closing(World(tmp_path, broker, partitions=2)) as world:
        world.stop()
        yield world
