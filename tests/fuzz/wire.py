"""Targets that take what is on a log. They sign what they are given, or nearly all would fail at its seal."""

import contextlib
import io
import json
from functools import cache

import msgspec

from callgate.authoring.simulation import Simulation
from callgate.errors import LedgerDamaged, UsageError
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import ASSURANCE
from callgate.processors.correlator import CORRELATOR
from callgate.processors.gate.admission import open_records
from callgate.processors.gate.decide import decide
from callgate.processors.gate.verdicts import GATE
from callgate.proof.chain import Head, extend, propose
from callgate.proof.keys import SecretKey
from callgate.proof.seals import BadSeal
from callgate.proof.trust import Trust
from callgate.records import payload
from callgate.records.codec import decode, encode
from callgate.records.entries import decode_entry
from callgate.records.events import SIGNED, Submission
from callgate.records.ledger import BlockBody, Genesis
from callgate.records.times import DAY
from callgate.verify.receipts import BadReceipt, check
from callgate.verify.verifier import read_root_key, verify
from tests.audit import story
from tests.fuzz.target import scratch, target, text
from tests.support.world import World

NOW = 1_800_000_000_000_000
_ROOT = SecretKey(bytes(32))
_TRUST = Trust(encode(Genesis(_ROOT.public, 1, 0, b"fuzz")))
_GATE = _TRUST.certify(_ROOT, "gate", "gate", secret=SecretKey(bytes([1]) * 32))
_KINDS = {kind.__name__: kind for kind in SIGNED}
_NONCE = "A" * 24
_FOLDS = (GATE, CORRELATOR, ASSURANCE)


def _call(call, tool, args, result):
    ids = {"run": "r", "call": call, "nonce": _NONCE}
    return [
        ["bot", "Intent", ids | {"tool": tool}, args],
        ["bot", "Result", ids | {"status": "succeeded", "cost": "0.5", "elapsed": 10}, result],
    ]


# Each line of a script is who signs, the kind of event, its fields and its payload.
_START = [
    "bot",
    "RunStart",
    {"run": "r", "purpose": "p", "ttl": 0, "tools": []},
    {"request": "Refund", "target": "o-1"},
]
_END = ["bot", "RunEnd", {"run": "r"}, {"text": "Done.", "claims": [{"action": "refund", "args": {"order": "o-1"}}]}]
_FIND = _call("a", "find", {"order": "o-1"}, {"id": "o-1", "customer": "ann"})
_ASK, _DONE = _call("b", "refund", {"order": "o-1", "amount": 500}, "done")
_APPROVE = ["dana", "Approval", {"run": "r", "call": "b", "hold": 5, "approve": True}, {"note": "fine"}]
_SCRIPTS = (
    [_START, *_FIND, _ASK, _APPROVE, _ASK, _DONE, _END, [None, "Erasure", {"run": "r"}, None]],
    [
        ["crm", "Fact", {"run": "", "name": "vips", "ttl": 1000}, {"key": "vera", "value": [1]}],
        ["uma", "Delegation", {"delegate": "bot", "ttl": 1000, "tools": ["gift"], "resources": []}, None],
        ["bot", "RunStart", {"run": "r", "on_behalf_of": "uma"}, None],
        ["bot", "RunStart", {"run": "c", "parent": "r", "delegate": "aide", "ttl": 10}, None],
        ["bot", "Intent", {"run": "r", "call": "g", "tool": "gift", "trace": "", "oversize": 0}, {"to": "vera"}],
        ["bot", "Execution", {"run": "r", "call": "g", "tool": "gift", "nonce": _NONCE}, {"to": "vera"}],
        ["bot", "Result", {"run": "r", "call": "g", "nonce": _NONCE, "status": "unknown"}, None],
        ["crm", "Effect", {"run": "r", "call": "g", "tool": "gift"}, {"id": 1}],
        [None, "Resolution", {"run": "r", "call": "g", "outcome": "failed"}, {"note": "no"}],
        ["bot", "Cancel", {"run": "r", "call": "g"}, None],
        [None, "Freeze", {"tool": "gift", "principal": "bot", "frozen": True}, None],
        ["uma", "Revocation", {"run": "", "user": "uma", "delegate": "bot"}, None],
        [None, "KeyChange", {"key": "B" * 43 + "=", "principal": "x", "kinds": ["agent"]}, None],
        _END,
    ],
    [_START, *_FIND, [None, "PolicyChange", {"replaces": 0}, {"text": story.POLICY, "file": "p", "files": {}}], _ASK],
)
_read_line = msgspec.json.Decoder(tuple[str | None, str, msgspec.Raw, msgspec.Raw]).decode


def _scripts():
    return ["".join(json.dumps(line) + "\n" for line in script).encode() for script in _SCRIPTS]


def _play(script):
    gate = Simulation(PolicySource(story.POLICY), NOW)
    for line in script.splitlines():
        try:
            principal, kind, fields, body = _read_line(line)
            event = msgspec.json.decode(fields, type=_KINDS[kind])
            encode(event)
        except (msgspec.DecodeError, KeyError, ValueError, OverflowError, RecursionError):
            continue  # no client could send it
        gate.send(principal, event, b"" if bytes(body) == b"null" else bytes(body))
    return gate


def _take_in(partition_ref, decoded_entries):
    """An entry that a processor cannot take in or answer would stop its partition for good."""
    assert "internal-error" not in [each.entry.code for each in decoded_entries]
    states = [processor.state() for processor in _FOLDS]
    for each in decoded_entries:
        stored = decode_entry(encode(each.entry), each.private and encode(each.private))
        for processor, state in zip(_FOLDS, states, strict=True):
            if output := processor.step(partition_ref, state, stored):
                encode(output)


@target(_scripts)
def events(data):
    gate = _play(data)
    gate.advance(40 * DAY)
    _take_in(gate.partition_ref, gate.decoded_entries)


@cache
def _midway():
    """A gate with a held call, and the entries of the script that it is part of the way through."""
    script = _scripts()[0]
    return _play(b"\n".join(script.splitlines()[:4])), _play(script).decoded_entries


def _submissions():
    values = ((each.entry.event, each.private) for each in _midway()[1])
    return [encode(Submission(event, *((p.salt, p.payload) if p else (b"", b"")))) for event, p in values]


@target(_submissions)
def records(data):
    gate, _ = _midway()
    seals = [b"", data[:200]]
    with contextlib.suppress(ValueError):
        event = decode(data, Submission).event
        seals += [signer.seal("event", [event])[0] for signer in gate._signers.values()]
    for signed in open_records([(data, seal) for seal in seals]):
        decoded = decide(gate.partition_ref, gate.state, gate.state.size, signed, NOW)
        assert decoded.entry.code != "internal-error"
        assert decode_entry(encode(decoded.entry), None).entry == decoded.entry


_VALUES = [b"one", b"two", b"three"]


@target(lambda: [*_GATE.seal("block", _VALUES)[:1], *_GATE.seal("block", _VALUES[:1])], BadSeal)
def seals(data):
    assert _TRUST.from_gate("block", _VALUES[0], data) == _GATE.key
    assert data in (_GATE.seal("block", _VALUES)[0], _GATE.seal("block", _VALUES[:1])[0])


def _block(leaves):
    return propose(_TRUST, Head(0), BlockBody(leaves, [b""] * len(leaves), []), 1)[0]


def _blocks():
    leaves = [encode(each.entry) for each in _midway()[1][1:]]
    return [_block(leaves[:2]), *leaves]


@target(_blocks, LedgerDamaged, UsageError)
def blocks(data):
    """A block or, if it starts as one does, an entry in a sound block."""
    value = _block([data]) if data[:10] == encode(_midway()[1][0].entry)[:10] else data
    if counted := extend(_TRUST, Head(0), value, _GATE.seal("block", [value])[0]):
        for leaf in counted.body.entries:
            decode_entry(leaf, None)


@target(['{"a": [1, -2.5e3, true, null, {"b": "c\\u00e9\\n"}], "d": ""}', '"text"'], payload.BadPayload)
def payloads(data):
    assert payload.parse(data).value == json.loads(data)


@cache
def _evidence():
    """Each starts with its root key, so that an input that fails does so again in another process."""
    folder = scratch() / "world"
    folder.mkdir()
    with contextlib.closing(World(folder)) as world:
        story.approved_refund(world, world.connect(story.POLICY))
        story.command(world, "export", "full", "--private")
        story.command(world, "export", "plain")
        receipt, key = story.command(world, "receipt", "big"), read_root_key(world.home.root_public)
    return [key + each for each in (receipt.encode(), (folder / "full").read_bytes(), (folder / "plain").read_bytes())]


@target(lambda: _evidence()[1:], UsageError)
def exports(data):
    if verify(io.BytesIO(data[32:]), data[:32]).ok:
        assert data in _evidence()


@target(lambda: _evidence()[:1], BadReceipt)
def receipts(data):
    check(text(data[32:]), data[:32])
