import contextlib
import json
import sqlite3

from callgate.audit import doctor
from callgate.clock import wall_clock
from callgate.records.times import HOUR
from tests.support.expect import works
from tests.worker.support import POLICY, SMALL


def report(world, status):
    found = json.loads(world.cli("doctor", "--json", status=status).stdout)
    return [[(each["setting"], each["subject"]) for each in found[part]] for part in ("findings", "advice")]


def test_an_embedded_deployment(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        works(embedded, run, "refund", SMALL)
    home, key = embedded.home, next(embedded.home.path.glob("keys/*/bot.json"))
    assert report(embedded, 0) == [[], [("the root key", str(home.root_key))]]

    home.root_key.unlink()
    key.chmod(0o640)
    with contextlib.closing(sqlite3.connect(home.path / "log.db")) as db, db:
        db.execute("DELETE FROM ledger WHERE position = (SELECT max(position) FROM ledger)")
    assert report(embedded, 1) == [[("ledger", "partition 0"), ("mode", str(key))], []]
    assert f"chmod 600 {key}" in embedded.cli("doctor", status=1).stdout


def test_a_clock_that_is_wrong(world, monkeypatch):
    world.connect(POLICY).signer("bot")

    def findings(error):
        monkeypatch.setattr(doctor, "wall_clock", lambda: wall_clock() + error)
        with world.log() as log:
            found, _ = log.run(doctor.examine(log, world.home.credentials().trust(), [], world.home.root_key))
        return {finding.setting for finding in found} - {"replication factor"}

    of_broker = {"clock"} if world.broker else set()
    assert (findings(0), findings(HOUR), findings(-HOUR)) == (set(), of_broker, {"ledger time", *of_broker})
