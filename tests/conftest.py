import contextlib
import os

import pytest

from tests.support.broker import shared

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
