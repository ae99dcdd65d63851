import contextlib
import os

import pytest

from tests.support.broker import shared
from tests.support.world import World

_until_exit = contextlib.ExitStack()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of a real Kafka that all tests share. Use a topic prefix of your own."""
    if address := os.environ.get("CALLGATE_TEST_BROKER"):
        return address
    folder = tmp_path_factory.getbasetemp()
    return _until_exit.enter_context(shared(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder))


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    # Not a fixture's teardown: waiting there for other workers would count against the last test's time-out.
    _until_exit.close()


@pytest.fixture(params=["sqlite", "kafka"])
def world(request, tmp_path):
    """A new deployment on each log in turn."""
    broker = request.getfixturevalue("broker") if request.param == "kafka" else None
    with contextlib.closing(World(tmp_path, broker)) as made:
        yield made


@pytest.fixture
def embedded(tmp_path):
    """A new deployment on SQLite, for what does not depend on the log."""
    with contextlib.closing(World(tmp_path)) as made:
        yield made
