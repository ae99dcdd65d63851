"""Each format's ledger is decided again in full. A change to a decision fails here until its version is raised."""

import json

import pytest

from callgate.records.versions import FORMAT
from tests.stored.archives import FORMATS, opened

# Nobody can check these in full, whatever the version.
BEYOND_CHECKING = {"masked", "erased", "unusable", "opening-balance", "clock-step"}


@pytest.fixture(scope="module", params=FORMATS)
def sample(request, tmp_path_factory):
    with opened(request.param, tmp_path_factory.mktemp("sample")) as world:
        yield request.param, world


def verify(world, file):
    return json.loads(world.cli("verify", file, "--key", "state/root.pub", "--json").stdout)


def test_every_entry_comes_out_as_it_was_recorded(sample):
    number, world = sample
    for report in (verify(world, "private.export"), json.loads(world.cli("replay", "--json").stdout)):
        decisions = report["decisions"]
        assert decisions["decided"] > 1000 and set(decisions["skipped"]) <= BEYOND_CHECKING
        # An earlier format's scope `drift` holds the calls that inspection has since come to read differently.
        assert {each["scope"] for each in decisions["drift"]["entries"]} == (set() if number == FORMAT else {"drift"})


@pytest.mark.parametrize(
    "file", ["public.export", "scope.export", "granted.receipt", "held.receipt", "refused.receipt"]
)
def test_exports_and_receipts_verify(sample, file):
    assert verify(sample[1], file)["ok"]
