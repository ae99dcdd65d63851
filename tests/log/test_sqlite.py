import contextlib
import multiprocessing
import os
import random
import re
import resource
import signal
import sqlite3
import time
from itertools import groupby

import pytest

from callgate.errors import LogUnavailable, UsageError
from callgate.log.protocol import scan
from callgate.log.sqlite import database
from callgate.log.sqlite.log import SqliteLog

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forking = multiprocessing.get_context("fork")


def put(log, key, value=b"v", topic="events", partition=0):
    return log.run(log.append(topic, partition, [(key, value, b"")])).offset


def keys(log, topic="events", partition=0):
    return [record.key for record in scan(log, topic, partition)]


def in_processes(count, work):
    processes = [forking.Process(target=work, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_every_file_is_private(sqlite, tmp_path):
    put(sqlite, b"a")
    assert {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {
        f"log.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-lock")
    }


def test_a_transaction_is_seen_whole_or_not_at_all(sqlite):
    other = SqliteLog(sqlite.path)
    with sqlite.transaction():
        put(sqlite, b"a")
        put(sqlite, b"b", topic="ledger")
        assert (keys(sqlite), keys(other)) == ([b"a"], [])
    with pytest.raises(KeyboardInterrupt), sqlite.transaction():
        put(sqlite, b"c")
        raise KeyboardInterrupt
    assert (keys(other), keys(other, "ledger")) == ([b"a"], [b"b"])


def test_an_inner_transaction_fails_alone_and_commits_with_the_outer(sqlite):
    with sqlite.transaction():
        with sqlite.transaction():
            put(sqlite, b"a")
        with pytest.raises(KeyError), sqlite.transaction():
            put(sqlite, b"b")
            raise KeyError
        put(sqlite, b"c")
        assert keys(SqliteLog(sqlite.path)) == []
    assert keys(sqlite) == [b"a", b"c"]


def test_processes_that_race_to_create_the_file_lose_nothing(tmp_path):
    start = forking.Barrier(4)

    def count_up(_):
        start.wait()
        log = SqliteLog(tmp_path / "new.db")
        for _ in range(25):
            with log.transaction():
                put(log, b"%d" % log.run(log.end("events", 0)))

    assert in_processes(4, count_up) == [0] * 4
    assert keys(SqliteLog(tmp_path / "new.db")) == [b"%d" % n for n in range(100)]


def test_a_busy_writer_does_not_starve_another(sqlite):
    start = forking.Barrier(2)

    def hog(number):
        start.wait()
        for _ in range(30):
            with sqlite.transaction():
                put(sqlite, b"%d" % number)
                time.sleep(0.005)

    assert in_processes(2, hog) == [0, 0]
    assert len(list(groupby(keys(sqlite)))) > 15


def test_a_killed_writer_leaves_only_what_it_committed(sqlite):
    def die(_):
        put(sqlite, b"kept")
        with sqlite.transaction():
            put(sqlite, b"lost", bytes(5_000_000))
            os.kill(os.getpid(), signal.SIGKILL)

    assert in_processes(1, die) == [-signal.SIGKILL]
    put(sqlite, b"next")
    assert keys(sqlite) == [b"kept", b"next"]


def test_a_child_forked_inside_a_transaction_cannot_touch_it(sqlite):
    def refused(_):
        with pytest.raises(UsageError, match="forked"):
            put(sqlite, b"child")

    with sqlite.transaction():
        put(sqlite, b"parent")
        assert in_processes(1, refused) == [0]
    assert keys(sqlite) == [b"parent"]


def test_a_held_lock_makes_the_log_unavailable_for_now(sqlite, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0.05)
    with SqliteLog(sqlite.path).transaction(), pytest.raises(LogUnavailable, match="locked"):
        put(sqlite, b"a")
    assert put(sqlite, b"b") == 0


def test_a_failed_write_undoes_its_transaction_even_if_the_caller_goes_on(sqlite):
    def fill(_):
        put(sqlite, b"before")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        with pytest.raises(LogUnavailable, match="free space"):
            put(sqlite, b"fails at commit", bytes(600_000))
        with pytest.raises(LogUnavailable, match="undone"), sqlite.transaction():
            put(sqlite, b"undone")
            with pytest.raises(LogUnavailable, match="free space"):
                put(sqlite, b"fails at once", bytes(5_000_000))
            put(sqlite, b"must not commit alone")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        put(sqlite, b"after")

    assert in_processes(1, fill) == [0]
    assert keys(sqlite) == [b"before", b"after"]


@pytest.mark.parametrize(
    ("statement", "message"), [("PRAGMA user_version = 99", "upgrade"), ("CREATE TABLE t (a)", "another program")]
)
def test_a_database_that_we_do_not_understand_is_left_alone(tmp_path, statement, message):
    path = tmp_path / "other.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    before = path.read_bytes()
    with pytest.raises(UsageError, match=message):
        SqliteLog(path)
    assert path.read_bytes() == before


def test_a_wrong_path_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(UsageError, match="not a callgate log"):
        SqliteLog(tmp_path / "notes.txt")
    with pytest.raises(UsageError, match="check its folder"):
        SqliteLog(tmp_path / "missing" / "log.db")


def test_compaction_keeps_the_latest_record_of_a_key_in_each_partition(sqlite):
    put(sqlite, b"a", b"other", "keys", 1)
    for key, value in [(b"a", b"1"), (b"b", b"2"), (b"a", b"3"), (b"b", b"")]:
        put(sqlite, key, value, "keys")
    assert list(scan(sqlite, "keys", 0)) == [(2, b"a", b"3", b""), (3, b"b", b"", b"")]
    assert keys(sqlite, "keys", 1) == [b"a"]


@pytest.mark.parametrize("topic", ["calls", "keys"])
def test_forgetting_the_last_record_does_not_free_its_offset(sqlite, topic):
    for key in (b"a", b"b", b"a"):
        put(sqlite, key, topic=topic)
    put(sqlite, b"a", topic=topic, partition=1)
    sqlite.forget(topic, 0, b"a")
    assert (keys(sqlite, topic), keys(sqlite, topic, 1)) == ([b"b"], [b"a"])
    assert put(sqlite, b"c", topic=topic) == 3


@pytest.mark.parametrize("topic", ["calls", "keys"])
def test_scrubbing_leaves_no_deleted_byte_on_disk(sqlite, tmp_path, topic):
    # Enough rows of mixed sizes that SQLite moves some between pages, which leaves copies behind.
    chance, other = random.Random(1), SqliteLog(sqlite.path)
    names = [b"%d" % n for n in range(8000)]
    with sqlite.transaction():
        for name in names:
            put(sqlite, name, b"<s%s>" % name * chance.choice([8, 8, 20, 60, 200]), topic)
        gone = chance.sample(names, len(names) * 2 // 3)
        for name in gone:
            if topic == "keys":
                put(sqlite, name, b"", topic)
            else:
                sqlite.forget(topic, 0, name)
    before = list(scan(other, topic, 0))
    sqlite.scrub()
    assert list(scan(other, topic, 0)) == before
    disk = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert set(re.findall(rb"<s(\d+)>", disk)) == set(names) - set(gone)


def test_pruning_drops_only_what_is_past_its_retention(sqlite, monkeypatch):
    then = time.time() - 4 * 86400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        for topic, partition in [("events", 0), ("events", 3), ("calls", 0), ("ledger", 0)]:
            put(sqlite, b"a", topic=topic, partition=partition)
            put(sqlite, b"b", topic=topic, partition=partition)
    put(sqlite, b"c")
    put(sqlite, b"d")
    sqlite.prune()
    assert (keys(sqlite), keys(sqlite, partition=3)) == ([b"c", b"d"], [b"b"])
    assert keys(sqlite, "calls") == keys(sqlite, "ledger") == [b"a", b"b"]
