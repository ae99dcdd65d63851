import contextlib

import pytest

from tests.web.support import Served


@pytest.fixture
def served(embedded):
    with contextlib.closing(Served(embedded)) as made:
        yield made


@pytest.fixture
def served_on_both(world):
    with contextlib.closing(Served(world)) as made:
        yield made
