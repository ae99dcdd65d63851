"""What an earlier version stored opens, whole, in this one."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from callgate.records.codec import decode
from callgate.records.ledger import Genesis
from callgate.records.times import HOUR
from tests.support.expect import refused, works
from tests.support.world import World


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(World(tmp_path)) as world:
        yield world


def test_the_export_and_the_receipt_verify(stored):
    key = ("--key", "state/root.pub")
    report = json.loads(stored.cli("verify", "log.export", *key, "--show", "finished-refund", "--json").stdout)
    assert (report["ok"], report["integrity"]["status"], report["calls"][0]["executions"]) == (True, "ok", 1)
    stored.cli("verify", "receipt.txt", *key)


def test_the_log_replays_and_shows_its_runs(stored):
    stored.cli("replay")
    runs = {run["id"]: run for run in json.loads(stored.cli("runs", "--json").stdout)}
    assert (runs["erased"]["status"], bool(runs["erased"]["erased"])) == ("COMPLETED", True)
    call = json.loads(stored.cli("explain", "finished-refund", "--json").stdout)["call"]
    assert (call["args"], call["votes"][0]["note"]) == ({"amount": "300.25", "order": "finished"}, "checked")


def test_the_gate_goes_on_where_it_stopped(stored):
    then = decode(stored.home.credentials().genesis, Genesis).time + HOUR
    gate = stored.connect(clock=lambda: then)
    gate.approver("dana").approve("held")
    with gate.run("bot", id="open") as run:
        works(stored, run, "refund", {"order": "o", "amount": "400"}, id="held")
        works(stored, run, "refund", {"order": "o", "amount": "200"})
        refused(stored, run, "refund", {"order": "o", "amount": "49.76"}, "limit-exceeded")
        works(stored, run, "refund", {"order": "o", "amount": "49.75"})
        refused(stored, run, "redeem", {"ticket": "t-1"}, "fact-missing")
    stored.cli("replay")
