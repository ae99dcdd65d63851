"""Decides which keys are trusted. All trust starts at the root key that a deployment's genesis record names."""

from hashlib import sha256

from msgspec import Struct

from callgate.proof import seals
from callgate.proof.keys import SecretKey, is_signed, is_sound
from callgate.proof.seals import BadSeal, Domain, Signer
from callgate.records.codec import Unreadable, decode, encode
from callgate.records.ledger import Certificate, Genesis, Role


class Trust:
    """A deployment's identity and root key, against which certificates and seals are checked. Checks raise BadSeal."""

    def __init__(self, genesis: bytes) -> None:
        record = decode(genesis, Genesis)
        self.genesis = genesis
        self.deployment = sha256(genesis).digest()
        self.root = record.root
        self.partitions = record.partitions
        self._certified: dict[bytes, Certificate] = {}

    def certify(
        self, root: SecretKey, role: Role, name: str, scope: str = "", secret: SecretKey | None = None
    ) -> Signer:
        """Certify a key with the root key, and return its signer. The key is new unless one is given."""
        secret = secret or SecretKey()
        body = encode(Certificate(self.deployment, secret.public, role, name, scope))
        return Signer(secret, body + root.sign(seals.signed_message("certificate", body)))

    def certificate(self, seal: bytes) -> Certificate:
        """Return the checked certificate of the seal's key. The seal's own signature is not checked here."""
        certificate = self.certified(seals.certificate_of(seal))
        if certificate.key != seals.key_of(seal):
            raise BadSeal("the certificate is for another key")
        return certificate

    def certified(self, raw: bytes) -> Certificate:
        return self._certified.get(raw) or self._check(raw)

    def from_gate(self, domain: Domain, value: bytes, seal: bytes) -> bytes:
        """Check that a certified gate sealed the value, and return that gate's key."""
        if self.certificate(seal).role != "gate":
            raise BadSeal("the key is not a gate's")
        return seals.verify(domain, value, seal)

    def check_genesis(self, seal: bytes) -> None:
        if seals.verify("genesis", self.genesis, seal) != self.root:
            raise BadSeal("the root key did not seal the genesis record")

    def _check(self, raw: bytes) -> Certificate:
        body, signature = raw[:-64], raw[-64:]
        if not is_signed(self.root, seals.signed_message("certificate", body), signature):
            raise BadSeal("the root key did not certify this key")
        try:
            certificate = decode(body, Certificate)
        except Unreadable:
            raise BadSeal("the certificate cannot be read") from None
        if certificate.deployment != self.deployment or not is_sound(certificate.key):
            raise BadSeal("the certificate is not for this deployment")
        self._certified[raw] = certificate
        return certificate


class PartitionRef(Struct, frozen=True):
    """One partition of one deployment."""

    trust: Trust
    partition: int
