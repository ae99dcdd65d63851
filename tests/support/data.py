"""Third-party data sets, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("CALLGATE_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


def outside(name):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"needs the third-party data {name}; set CALLGATE_TEST_DATA to the folder that holds it")
    return path
