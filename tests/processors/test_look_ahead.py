"""Work that is done ahead for a batch changes no entry, whatever the batch holds."""

import random
from collections import Counter
from hashlib import sha256

import pytest
from msgspec import json

from callgate.policy.rulings import PolicySource
from callgate.processors.gate.admission import look_ahead, open_records
from callgate.processors.gate.decide import decide
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import GateState
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef, Trust
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.ledger import Genesis
from callgate.records.times import SECOND

POLICY = """
version: 1
name: ahead
principals: {ann: [agent], bob: [agent]}
tools: {open: {effect: read, args: {path: string}}}
rules: [{allow: [open]}]
"""
NOW, SALT = 1_800_000_000 * SECOND, b"s" * 32
SECRETS = [SecretKey(sha256(bytes([number])).digest()) for number in range(4)]
ROOT, ADMIN, *AGENTS = SECRETS
TRUST = Trust(encode(Genesis(ROOT.public, 1, 0, b"")))
PLACE, BOSS = PartitionRef(TRUST, 0), TRUST.certify(ROOT, "admin", "boss", secret=ADMIN)
# One key is another sender with each certificate, and with none.
ODD_SIGNERS = [
    BOSS,
    Signer(ADMIN),
    TRUST.certify(ROOT, "admin", "deputy", "a", ADMIN),
    TRUST.certify(ROOT, "admin", "promoted", secret=AGENTS[0]),
    Signer(AGENTS[0], BOSS.certificate),
]


def history(seed):
    draw, policies = random.Random(seed), 0
    for number in range(120):
        scope, secret, kind = draw.choice("ab"), draw.choice(AGENTS), draw.random()
        signer, payload, run = Signer(secret), b"", secret.public.hex()
        if number < 2 or kind < 0.05:
            signer, event = BOSS, events.PolicyChange(partition=0, replaces=policies)
            payload, policies = (
                json.encode(PolicySource(POLICY, protect=[draw.choice(["/srv/a", "/srv/b"])])),
                policies + 1,
            )
        elif number < 8 or kind < 0.1:
            signer, name = BOSS, ["ann", "bob"][AGENTS.index(secret)]
            event = events.KeyChange(scope=scope, key=secret.public, principal=name, kinds=["agent"])
            event.revoked = number > 50
        elif kind < 0.25:
            event = events.RunStart(scope=scope, run=run)
        else:
            event = events.Intent(scope=scope, run=run, call=str(number), tool="open")
            payload = json.encode({"path": draw.choice(["/srv/a/key", "/srv/b/key", "notes"])})
            signer = draw.choice(ODD_SIGNERS) if draw.random() < 0.2 else signer
        event.deployment = b"another" if kind > 0.95 else TRUST.deployment
        event.id, event.time, event.digest = str(number), NOW, events.payload_digest(SALT, payload)
        body = encode(event)
        seal = signer.seal("event", [body])[0] * (draw.random() < 0.98)
        yield encode(events.Submission(body, SALT if payload else b"", payload)), seal


def decided(records, size, ahead):
    state, decoded_entries, known = GateState(), [], 0
    for start in range(0, len(records), size):
        batch = open_records(records[start : start + size])
        if ahead:
            look_ahead(PLACE, state, batch)
        for signed in batch:
            known += bool(getattr(signed, "signer", None))
            decoded_entries.append(decide(PLACE, state, state.size, signed, NOW))
            evolve(state, decoded_entries[-1])
    return decoded_entries, known


@pytest.mark.parametrize("size", [2, 5, 20])
def test_a_prepared_batch_gets_the_entries_that_its_events_would_get_alone(size):
    codes, identified = Counter(), 0
    for seed in range(30):
        records = list(history(seed))
        decoded_entries, known = decided(records, size, ahead=True)
        assert decoded_entries == decided(records, 1, ahead=False)[0]
        codes.update(each.entry.code for each in decoded_entries)
        identified += known
    assert identified > 100
    assert codes.keys() >= {"", "own-files", "unknown-key", "revoked-key", "wrong-key", "other-deployment", "unsigned"}
