"""What a run starts with is kept or refused, and never changed in silence. No start holds up other callers."""

import pytest

from callgate import NotPermitted
from callgate.audit.replay import replay
from callgate.processors.gate import evolve
from tests.support.expect import works

POLICY = """
version: 1
name: starts
principals: {bot: [agent]}
tools:
  send: {effect: write, args: {to: string}}
rules:
  - {allow: [send], when: 'mentions(run.request, args.to)'}
"""
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.mark.parametrize("other", [{"target": "INC-2"}, {"purpose": "marketing"}, {"ttl": "1m"}])
@pytest.mark.parametrize("first", [{}, {"target": "INC-1", "purpose": "support", "ttl": "1h"}])
def test_a_run_is_rejoined_only_as_it_was_started(embedded, first, other):
    gate = embedded.connect(POLICY)
    with gate.run("bot", **first) as run:
        with pytest.raises(NotPermitted), gate.run("bot", id=run.id, **first | other):
            pass
        assert embedded.last_code() == "run-differs"
        for same in ({}, first):
            with gate.run("bot", id=run.id, keep_open=True, **same):
                pass


def test_a_target_with_a_credential_is_the_same_target_again(embedded):
    gate, target = embedded.connect(POLICY), f"https://x:{TOKEN}@git.example/repo"
    with gate.run("bot", target=target) as run, gate.run("bot", id=run.id, target=target, keep_open=True):
        assert embedded.decoded_entries()[-1].entry.code == "rejoined"


@pytest.mark.parametrize("word", ["request", "target"])
def test_a_password_that_is_also_a_key_of_the_payload(world, word):
    gate = world.connect(POLICY)
    with gate.run("bot", request=f"tell ann why postgres://app:{word}@db.example/x does not work", target="t") as run:
        works(world, run, "send", {"to": "ann"})
    assert replay(gate.connection).ok


def test_a_request_that_cannot_be_kept_starts_no_run(embedded):
    request = " ".join(f"{TOKEN[:-5]}{number:05}" for number in range(10_001))
    with pytest.raises(NotPermitted), embedded.connect(POLICY).run("bot", request=request):
        pass
    assert embedded.last_code() == "credential"


def test_an_event_that_meets_a_fault_in_the_gate_is_refused_alone(world, monkeypatch):
    def read_start(payload, real=evolve.read_start):
        if b"poison" in payload:
            raise ZeroDivisionError
        return real(payload)

    monkeypatch.setattr(evolve, "read_start", read_start)
    gate = world.connect(POLICY, timeout=5)
    with gate.run("bot", request="tell ann") as run:
        with pytest.raises(NotPermitted), gate.run("bot", request="poison"):
            pass
        assert world.last_code() == "internal-error"
        works(world, run, "send", {"to": "ann"})
    assert replay(gate.connection).ok
