"""The log stays whole when SQLite's locks are lost, and is not used once its files were replaced."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from callgate.errors import LedgerDamaged, LogUnavailable
from callgate.log.protocol import scan
from callgate.log.sqlite import log as module
from callgate.log.sqlite.database import Database
from callgate.log.sqlite.log import SqliteLog
from tests.log.test_sqlite import in_processes, keys, put

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other programs are barred by OFD locks")


def search(folder):
    """What a tool that searches a project does, which drops the process's POSIX locks."""
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def outsider(path, *statements):
    """A plain SQLite program in a process of its own. It gives the last statement's rows, or the error."""
    code = (
        "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)\n"
        "try: print([db.execute(each).fetchall() for each in sys.argv[2:]][-1])\n"
        "except sqlite3.Error as error: print(error)\ndb.close()"
    )
    return subprocess.check_output([sys.executable, "-IS", "-c", code, path, *statements], text=True).strip()


@pytest.fixture
def log(tmp_path):
    (tmp_path / "state").mkdir()
    made = SqliteLog(tmp_path / "state" / "log.db")
    yield made
    made.run(made.close())


def test_a_program_that_opens_and_closes_the_log_does_not_split_it(log):
    put(log, b"a")
    search(log.path.parent)
    assert outsider(log.path, "SELECT count(*) FROM events") == "[(1,)]"
    put(log, b"b")
    assert (
        outsider(log.path, "INSERT INTO events VALUES (2, 0, x'63', x'', x'')", "SELECT count(*) FROM events")
        == "[(3,)]"
    )
    assert keys(log) == [b"a", b"b", b"c"]


@on_linux
def test_a_transaction_that_lost_its_locks_still_bars_other_writers(log):
    with log.transaction():
        put(log, b"a")
        search(log.path.parent)
        assert outsider(log.path, "DELETE FROM events") == "database is locked"
    assert outsider(log.path, "SELECT count(*) FROM events") == "[(1,)]"


@on_linux
def test_no_checkpoint_runs_beside_a_write_that_starts_the_wal_again(log):
    put(log, b"a")
    assert outsider(log.path, "PRAGMA wal_checkpoint").startswith("[(0,")
    with log.transaction():
        assert outsider(log.path, "PRAGMA wal_checkpoint").startswith("[(1,")


@on_linux
def test_a_commit_that_slips_in_just_after_begin_is_seen(log, monkeypatch):
    put(log, b"a")
    execute, slips = Database.execute, ["INSERT INTO events VALUES (1, 0, x'62', x'', x'')"]

    def slipping(self, sql, values=()):
        rows = execute(self, sql, values)
        if sql == "BEGIN IMMEDIATE" and slips:
            search(log.path.parent)
            outsider(log.path, slips.pop())
        return rows

    monkeypatch.setattr(Database, "execute", slipping)
    put(log, b"c")
    assert keys(log) == [b"a", b"b", b"c"]


def test_writers_that_keep_losing_their_locks_lose_nothing(log):
    def count_up(_):
        own = SqliteLog(log.path)
        for turn in range(40):
            with own.transaction():
                end = own.run(own.end("events", 0))
                for path in log.path.parent.iterdir():
                    path.open("rb").close()
                put(own, b"%d" % end, bytes(60_000))
            if turn % 7 == 0:
                own.run(own.close())

    assert in_processes(3, count_up) == [0] * 3
    assert (keys(log), log.check()) == ([b"%d" % n for n in range(120)], "")


def test_the_last_to_close_leaves_everything_in_one_file_and_others_leave_the_wal(log):
    other = SqliteLog(log.path)
    put(log, b"a")
    other.run(other.close())
    assert log.path.with_name("log.db-wal").stat().st_size
    log.run(log.close())
    assert sorted(path.name for path in log.path.parent.iterdir()) == ["log.db", "log.db-lock"]
    assert outsider(log.path, "SELECT count(*) FROM events") == "[(1,)]"


def test_a_read_that_lost_its_lock_does_not_mix_two_moments(tmp_path):
    db = Database(tmp_path / "t.db", 1, ["CREATE TABLE t (version, filler)"])
    with db:
        for _ in range(50):
            db.execute("INSERT INTO t VALUES (1, zeroblob(3000))")
    db.close()
    disturbances = [("UPDATE t SET version = 2", "PRAGMA wal_checkpoint(TRUNCATE)")]

    def versions(rows):
        first = next(rows)
        if disturbances:
            search(tmp_path)
            outsider(tmp_path / "t.db", *disturbances.pop())
        return {first, *rows}

    assert db.read("SELECT version FROM t", (), versions) == {(2,)}


def moved(state, older):
    state.rename(state.with_name("moved"))


def swapped(state, older):
    shutil.rmtree(state)
    shutil.copytree(older, state)


def file_swapped(state, older):
    os.replace(older / "log.db", state / "log.db")


def copied_over(state, older):
    shutil.copytree(older, state, dirs_exist_ok=True)


def wal_deleted(state, older):
    (state / "log.db-wal").unlink()


@pytest.mark.parametrize("harm", [moved, swapped, file_swapped, copied_over, wal_deleted])
def test_a_log_that_was_replaced_is_never_used_again(log, tmp_path, harm):
    put(log, b"a")
    shutil.copytree(log.path.parent, tmp_path / "older")
    put(log, b"b")
    harm(log.path.parent, tmp_path / "older")
    for use in (lambda: put(log, b"c"), lambda: keys(log)) * 2:
        with pytest.raises(LogUnavailable, match="while this process was using it"):
            use()


def test_a_log_that_was_replaced_while_it_was_closed_for_a_fork(log, tmp_path):
    put(log, b"a")
    shutil.copytree(log.path.parent, tmp_path / "older")
    assert in_processes(1, lambda _: None) == [0]
    swapped(log.path.parent, tmp_path / "older")
    with pytest.raises(LogUnavailable, match="was replaced"):
        put(log, b"b")


def test_a_commit_to_a_log_that_was_replaced_meanwhile_fails_and_spares_the_new_one(log, tmp_path):
    put(log, b"a")
    shutil.copytree(log.path.parent, tmp_path / "older")
    with pytest.raises(LogUnavailable, match="replaced"), log.transaction():
        put(log, b"b")
        swapped(log.path.parent, tmp_path / "older")
    log.run(log.close())
    assert keys(SqliteLog(log.path)) == [b"a"]


def test_a_vacuum_by_another_program_is_no_replacement(log):
    put(log, b"a", bytes(200_000))
    put(log, b"b")
    log.forget("events", 0, b"a")
    log.scrub()
    assert keys(log) == [b"b"]
    outsider(log.path, "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)")
    assert put(log, b"c") == 2


@pytest.mark.parametrize("later", ["several WALs", "one WAL"])
def test_a_leftover_wal_is_not_applied_to_an_older_copy(log, tmp_path, later):
    put(log, b"a")
    with contextlib.closing(sqlite3.connect(log.path)) as db, contextlib.closing(sqlite3.connect(tmp_path / "c")) as c:
        db.backup(c)
    for _ in range(3 if later == "several WALs" else 1):
        put(log, b"b", b"v" if later == "several WALs" else bytes(50_000))
        log.scrub()
    put(log, b"c")
    crashed = shutil.copytree(log.path.parent, tmp_path / "crashed")
    assert keys(SqliteLog(shutil.copytree(crashed, tmp_path / "intact") / "log.db"))[-1] == b"c"

    shutil.copy(tmp_path / "c", crashed / "log.db")
    with pytest.raises(LedgerDamaged, match="-wal was written for another copy"):
        SqliteLog(crashed / "log.db")
    for suffix in ("-wal", "-shm"):
        (crashed / f"log.db{suffix}").unlink()
    assert keys(SqliteLog(crashed / "log.db")) == [b"a"]


def test_scrubbing_takes_bounded_steps_while_others_write_and_survives_a_crash(log, monkeypatch):
    monkeypatch.setattr(module, "STEP_ROWS", 10)
    with log.transaction():
        for number in range(60):
            put(log, b"%d" % number, b"<%d>" % number * 20, "keys", number % 2)
    put(log, b"0", b"", "keys")
    other, steps, leave = SqliteLog(log.path), [], Database.__exit__
    expected = [{r.key: r.value for r in scan(log, "keys", partition)} for partition in (0, 1)]

    def between_steps(self, *failure):
        leave(self, *failure)
        if self is log._db and self._connection.total_changes > sum(steps) + before:
            steps.append(self._connection.total_changes - sum(steps) - before)
            if len(steps) < 7:  # each replaces a record that has been copied, or has not been yet
                key = b"%d" % (len(steps) * 8)
                put(other, key, b"new", "keys")
                expected[0][key] = b"new"
            if len(steps) == 6:
                raise KeyboardInterrupt

    before = log._db._connection.total_changes
    monkeypatch.setattr(Database, "__exit__", between_steps)
    with pytest.raises(KeyboardInterrupt):
        log.scrub()
    log.scrub()
    assert len(steps) > 12 and max(steps) <= 10
    assert [{r.key: r.value for r in scan(log, "keys", partition)} for partition in (0, 1)] == expected
    disk = search(log.path.parent)
    assert [number for number in range(60) if b"<%d>" % number * 2 not in disk] == [0, 8, 16, 24, 32, 40, 48]
