"""A flood is refused, takes no memory, and leaves the gate serving everybody else."""

from msgspec import msgpack

from callgate.ledger.gate_view import whole_state
from callgate.processors.gate import context
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.records.events import RunStart
from tests.support.expect import works
from tests.worker.support import POLICY, SMALL


def test_floods_are_refused_while_another_principal_is_served(world, monkeypatch):
    monkeypatch.setattr(context, "BUDGET", 50_000)
    gate = world.connect(POLICY)
    gate.signer("other")

    def starts(signer, name):
        return [world.message(gate, signer, RunStart(scope=gate.scope, run=f"{name}-{n}")) for n in range(300)]

    def remembered():
        """Event ids are left out: they are kept only while they are fresh."""
        state = whole_state(gate.connection.view(0))
        return len(msgpack.encode([state.scopes, state.usage, state.timers.heap]))

    world.inject("events", *starts(gate.signer("bot"), "first"))
    assert 0 < len(whole_state(gate.connection.view(0)).scopes[gate.scope].runs) < 30
    size, entries = remembered(), len(world.decoded_entries())
    floods = {
        "over-budget": starts(gate.signer("bot"), "second"),
        "unknown-key": starts(Signer(SecretKey()), "stranger"),
        "unsigned": [(key, value, b"") for key, value, _ in starts(gate.signer("bot"), "bare")],
        "unreadable": [(b"", b"", b"")] * 5000,
    }
    world.inject("events", *(message for flood in floods.values() for message in flood))
    assert [p.entry.code for p in world.decoded_entries()[entries:]] == [code for code in floods for _ in floods[code]]
    assert remembered() == size
    with gate.run("other") as run:
        works(world, run, "refund", SMALL)
