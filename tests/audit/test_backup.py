"""Backups and restores, and what happens to a state folder while agents use it."""

import contextlib
import json
import os
import shutil
import threading

import pytest
from msgspec.structs import replace

from callgate import NotPermitted, Unavailable
from callgate.audit import backup
from callgate.audit.history import History
from callgate.audit.index import RunRow
from callgate.client.credentials import write_secret
from callgate.errors import CallgateError
from tests.audit.story import command
from tests.log.test_sqlite_files import outsider, search

POLICY = """
version: 1
name: pay
principals: {bot: [agent], late: [agent]}
tools:
  pay: {effect: write, args: {amount: integer}}
rules:
  - {allow: [pay], roles: [agent]}
limits:
  - {name: total, tools: [pay], sum: args.amount, max: 100, window: 1d}
"""


def pay(world, amount, id=None, principal="bot", gate=None):
    with contextlib.nullcontext(gate) if gate else world.connect(POLICY) as gate, gate.run(principal, id=id) as run:
        world.call(run, "pay", {"amount": amount})


def runs(world):
    with world.connect() as gate, contextlib.closing(History(gate.connection, gate.folder).index) as index:
        index.update()
        return [row.id for row in index.select(RunRow, "1 ORDER BY sequence")]


def test_a_limit_and_a_freeze_hold_after_a_tool_has_read_the_state_folder(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        search(embedded.home.path)
        outsider(embedded.home.path / "log.db", "SELECT count(*) FROM ledger")
        other = embedded.python(
            "with gate.run('bot') as run: run.guard('pay', {'amount': 90}, lambda a: did('pay', a))"
        )
        other.communicate()
        with pytest.raises(NotPermitted):
            embedded.call(run, "pay", {"amount": 90})
        embedded.cli("freeze")
        with pytest.raises(NotPermitted):
            embedded.call(run, "pay", {"amount": 1})
    assert embedded.effects() == [{"amount": 90}]


def test_an_agent_whose_folder_was_replaced_runs_nothing_and_names_the_cause(embedded):
    run = embedded.connect(POLICY).run("bot")
    embedded.call(run, "pay", {"amount": 1})
    embedded.home.path.rename(embedded.folder / "old")
    shutil.copytree(embedded.folder / "old", embedded.home.path)
    pay(embedded, 99)
    with pytest.raises(Unavailable) as raised:
        embedded.call(run, "pay", {"amount": 99})
    assert "log.db was replaced" in str(raised.value.__cause__)
    assert embedded.effects() == [{"amount": 1}, {"amount": 99}]


def test_a_restore_gives_back_the_moment_of_the_backup(embedded):
    pay(embedded, 60, "kept")
    write_secret(embedded.home.path / "pins" / "server", b"pinned")
    assert "Keep it private" in command(embedded, "backup", "saved")
    saved = embedded.folder / "saved"
    assert {path.stat().st_mode & 0o077 for path in (saved, *saved.rglob("*"))} == {0}
    assert [path.name for path in saved.glob("*.db*")] == ["log.db"]
    gate = embedded.connect()
    pay(embedded, 40, "forgotten", "late", gate)
    assert runs(embedded) == ["kept", "forgotten"]
    assert "Add --replace" in command(embedded, "restore", "saved", status=2)
    assert "is in use" in command(embedded, "restore", "saved", "--replace", status=2)
    wal = (embedded.home.path / "log.db-wal").read_bytes()
    gate.close()
    (embedded.home.path / "log.db-wal").write_bytes(wal)  # as a killed process leaves it
    shutil.rmtree(embedded.home.path / "pins")

    said = command(embedded, "restore", "saved", "--replace")
    assert "unspent" in said and "erased" in said
    assert runs(embedded) == ["kept"]
    assert (embedded.home.path / "pins" / "server").read_bytes() == b"pinned"
    with pytest.raises(NotPermitted):
        pay(embedded, 41)
    pay(embedded, 40, principal="late")
    command(embedded, "replay")


def test_backups_made_while_an_agent_runs_are_whole(embedded):
    gate, done = embedded.connect(POLICY), threading.Event()
    pay(embedded, 0, gate=gate)

    def work():
        while not done.is_set():
            pay(embedded, 0, gate=gate)

    agent = threading.Thread(target=work)
    agent.start()
    try:
        sizes = [backup.back_up(embedded.home, embedded.folder / f"b{number}").entries for number in range(3)]
    finally:
        done.set()
        agent.join()
    gate.close()
    shutil.rmtree(embedded.home.path)
    assert json.loads(command(embedded, "restore", "b2", "--json"))["entries"] == sizes[2] > sizes[0]
    command(embedded, "replay")


def test_a_restore_that_stops_half_way_keeps_everybody_out_until_it_is_run_again(embedded, monkeypatch):
    pay(embedded, 60, "kept")
    backup.back_up(embedded.home, embedded.folder / "saved")
    rename = os.replace
    for name in ("admin.json", "log.db"):

        def crash(source, target, name=name):
            if target == embedded.home.path / name:
                raise KeyboardInterrupt
            rename(source, target)

        shutil.rmtree(embedded.home.path)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", crash)
            backup.restore(embedded.folder / "saved", embedded.home)
        with pytest.raises(CallgateError) as raised:
            pay(embedded, 60)
        assert "restore" in str(raised.value.__cause__ or raised.value)
        command(embedded, "restore", "saved")
        assert runs(embedded) == ["kept"]


def test_a_damaged_backup_changes_nothing(embedded):
    pay(embedded, 1, "kept")
    command(embedded, "backup", "saved")
    assert "already exists" in command(embedded, "backup", "saved", status=2)
    os.truncate(embedded.folder / "saved" / "log.db", 20_000)
    assert "nothing was changed" in command(embedded, "restore", "saved", "--replace", status=1)
    assert "not a backup" in command(embedded, "restore", "nowhere", "--replace", status=2)
    assert runs(embedded) == ["kept"]


def test_a_deployment_on_kafka_is_told_what_to_do_instead(embedded):
    command(embedded, "backup", "saved")
    home = embedded.home
    write_secret(home.admin, replace(home.credentials(), address="kafka.example:9092").text(), overwrite=True)
    for words in (("backup", "other"), ("restore", "saved", "--replace")):
        assert "snapshots of the brokers' disks" in command(embedded, *words, status=2)


@pytest.mark.parametrize("since", [0, 3])
def test_the_index_notices_a_log_that_was_restored_by_hand(embedded, since):
    pay(embedded, 1, "kept")
    shutil.copy(embedded.home.path / "log.db", embedded.folder / "copy.db")
    pay(embedded, 1, "forgotten")
    assert runs(embedded) == ["kept", "forgotten"]
    shutil.copy(embedded.folder / "copy.db", embedded.home.path / "log.db")
    new = [f"new-{number}" for number in range(since)]
    for id in new:
        pay(embedded, 1, id)
    assert runs(embedded) == ["kept", *new]


@pytest.mark.parametrize("pattern", ["index-*.db", "index-*"])
def test_an_index_that_is_deleted_while_in_use_is_built_again(embedded, pattern):
    gate = embedded.connect(POLICY)
    with contextlib.closing(History(gate.connection, gate.folder).index) as index:
        for id in ("a", "b"):
            for path in embedded.home.path.glob(pattern):
                path.unlink()
            pay(embedded, 1, id, gate=gate)
            index.update()
        assert [row.id for row in index.select(RunRow)] == runs(embedded) == ["a", "b"]
