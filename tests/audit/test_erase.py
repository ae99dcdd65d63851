import pytest

from callgate import NotPermitted
from callgate.log.protocol import scan
from callgate.records.codec import decode
from callgate.records.events import Erasure, Intent
from callgate.records.ledger import DataKey
from tests.audit.story import POLICY, PRIVATE, approved_refund, command, refund, refused, sql, verified


def everything(world):
    return b"".join(path.read_bytes() for path in world.home.path.rglob("*") if path.is_file())


def test_neither_values_nor_keys_stay_in_any_byte_of_the_state_folder(embedded, monkeypatch):
    monkeypatch.setattr("callgate.ledger.follower.SNAPSHOT_ENTRIES", 3)
    gate = embedded.connect(POLICY)
    approved_refund(embedded, gate)
    late = Intent(scope="default", run="first", call="late", tool="note")
    embedded.inject("events", embedded.message(gate, gate.signer("bot"), late, b'{"text":"%s"}' % PRIVATE.encode()))
    with embedded.log() as log:
        records = [record for record in scan(log, "keys", 0) if not record.key.startswith((b"//", b"default//"))]
    assert any(record.key.startswith(b"/snapshot") for record in records)
    secrets = [PRIVATE.encode(), *(decode(record.value, DataKey).key for record in records)]
    assert all(secret in everything(embedded) for secret in secrets)
    command(embedded, "erase", "first")
    assert [secret for secret in secrets if secret in everything(embedded)] == []
    command(embedded, "replay")


def test_a_process_that_is_behind_does_not_publish_the_values_again(embedded):
    gate, behind = embedded.connect(POLICY), embedded.connect()
    with gate.run("bot", id="r", request="hello") as run:
        behind.connection.transport.refresh()
        embedded.call(run, "note", {"text": PRIVATE})
    command(embedded, "erase", "r")
    behind.connection.transport.refresh()
    assert PRIVATE.encode() not in everything(embedded)
    command(embedded, "replay")


def test_erasing_twice_records_it_once_and_spares_other_runs(world):
    gate = world.connect(POLICY)
    approved_refund(world, gate)
    with gate.run("bot", id="first/other") as run:
        refund(world, run, "o-9", 5, id="kept")
        assert "still open" in command(world, "erase", run.id, status=2)
    said = command(world, "erase", "first")
    assert ("The topic events holds the values until" in said) == bool(world.broker)
    assert "Nothing was left" in command(world, "erase", "first")
    erased = [decoded.run for decoded in world.decoded_entries() if isinstance(decoded.event, Erasure)]
    assert (len(erased), erased[-1]) == (2, "first")
    assert "o-9" in command(world, "explain", "kept")
    assert "there is no run" in command(world, "erase", "nobody", status=2)


def test_the_request_of_a_run_that_never_started_can_be_erased(embedded):
    with pytest.raises(NotPermitted), embedded.connect(POLICY).run("stranger", id="r", request=PRIVATE):
        pass
    assert PRIVATE in command(embedded, "tail", "ledger", "--json")
    command(embedded, "erase", "r")
    assert PRIVATE not in command(embedded, "tail", "ledger", "--json")
    assert sql(embedded, "SELECT value FROM keys WHERE CAST(key AS TEXT) LIKE 'default/r/%'") == [(b"",)]
    command(embedded, "replay")


def test_what_rested_on_an_erased_run_is_listed_and_is_no_tampering(embedded):
    gate = embedded.connect(POLICY.replace("value: result}", "value: result, scope: scope, ttl: 1h}"))
    with gate.run("bot", id="learner") as run:
        refund(embedded, run, "o-1", 5, PRIVATE)
    with gate.run("bot", id="user") as run:
        with run.delegate("aide") as child:
            embedded.call(child, "note", {"text": PRIVATE})
        embedded.call(run, "refund", {"order": "o-1", "amount": 5}, id="rested")
        for name in ("learner", child.id):
            command(embedded, "erase", name)
        refused(embedded, run, "refund", {"order": "o-1", "amount": 5})
    assert "erased" in command(embedded, "replay")
    command(embedded, "export", "all", "--private")
    [story] = verified(embedded, "all", "--show", "rested")["calls"]
    assert story["steps"][0]["not_decided_again"] == "erased"
    assert PRIVATE.encode() not in everything(embedded) + (embedded.folder / "all").read_bytes()
    command(embedded, "policy", "whatif", "policy.yaml")
