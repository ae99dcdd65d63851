"""The real gate, in memory and on a clock of its own: for trying a policy where nothing runs and nothing is stored."""

from hashlib import sha256
from typing import get_args

from msgspec import json

from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.processors.gate import clock
from callgate.processors.gate.pipeline import InboundRecord, process
from callgate.processors.gate.state import GateState
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry
from callgate.records.events import Control, Event, KeyChange, KeyKind, PolicyChange, Submission, payload_digest
from callgate.records.ledger import Genesis

SCOPE = "default"


class Simulation:
    """The same events at the same times give the same entries, byte for byte."""

    def __init__(self, source: PolicySource, now: int) -> None:
        self.policy = load(source)
        self.state, self.now = GateState(), now
        self.decoded_entries: list[DecodedEntry] = []  # a caller may empty it
        root = _secret("root")
        self.partition_ref = PartitionRef(Trust(encode(Genesis(root.public, 1, 0, b"simulation"))), 0)
        self._signers: dict[str | None, Signer] = {
            None: self.partition_ref.trust.certify(root, "admin", "admin", secret=_secret("admin"))
        }
        self.send(None, PolicyChange(partition=0, replaces=0), json.encode(source))

    def send(self, principal: str | None, event: Event, payload: bytes = b"") -> DecodedEntry:
        """Decide an event from a principal, who gets a key of every kind, or from the admin if that is None."""
        signer = self._signers.get(principal) or self._register(str(principal))
        self.advance(0)
        salt = sha256(b"%d" % self.state.size).digest() if payload else b""
        if not (isinstance(event, Control) and event.partition >= 0):
            event.scope = event.scope or SCOPE
        event.deployment, event.id, event.time = self.partition_ref.trust.deployment, str(self.state.size), self.now
        event.digest = payload_digest(salt, payload)
        body = encode(event)
        offset, seal = self.state.size, signer.seal("event", [body])[0]
        return self._process([(offset, b"", encode(Submission(body, salt, payload)), seal)], self.now)[0]

    def advance(self, microseconds: int) -> None:
        """Let time pass, and what falls due happen."""
        clock_time = self.now + microseconds
        self.now = clock.follow(self.state, clock_time)[0]
        self._process([], clock_time)

    def _register(self, principal: str) -> Signer:
        signer = self._signers[principal] = Signer(_secret(f"principal {principal}"))
        self.send(None, KeyChange(partition=0, key=signer.key, principal=principal, kinds=list(get_args(KeyKind))))
        return signer

    def _process(self, records: list[InboundRecord], clock_time: int) -> list[DecodedEntry]:
        made = list(process(self.partition_ref, self.state, records, self.state.size, clock_time, {}))
        self.decoded_entries += made
        return made


def _secret(name: str) -> SecretKey:
    """Anybody can derive these, which is harmless: no log ever trusts this deployment."""
    return SecretKey(sha256(name.encode()).digest())
