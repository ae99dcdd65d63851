import asyncio

import pytest

from callgate.log.kafka.broker import Broker
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import create_topics, delete_topics
from callgate.log.sqlite.log import SqliteLog
from tests.support.broker import new_prefix


@pytest.fixture
def sqlite(tmp_path):
    log = SqliteLog(tmp_path / "log.db")
    yield log
    log.run(log.close())


@pytest.fixture(scope="session")
def deployment(broker):
    """Topics that most tests share, so each starts from the partition's end."""
    where = Broker(address=broker), new_prefix()
    asyncio.run(create_topics(*where, partitions=2))
    yield where
    asyncio.run(delete_topics(*where))


@pytest.fixture
def kafka(deployment):
    log = KafkaLog(*deployment)
    yield log
    log.run(log.close())


@pytest.fixture(params=["sqlite", "kafka"])
def log(request):
    return request.getfixturevalue(request.param)
