"""Ledger entries as processors and readers use them: decoded, and joined with their event and private values."""

from hashlib import sha256

from msgspec import Struct

from callgate.errors import LedgerDamaged, UsageError
from callgate.records.codec import Decoder, Unreadable
from callgate.records.events import OWN, SIGNED, Cause, Erasure, KeyChange
from callgate.records.ledger import Entry, Private
from callgate.records.reasons import Reason, explain_code
from callgate.records.versions import ASSURANCE, RULING


class LaterVersion(UsageError):
    """A record says that a later version of callgate wrote it. That is no sign of damage."""


class DecodedEntry(Struct, gc=False):
    """An entry in memory, with its event and values. `private` is None where it has none or they are gone."""

    entry: Entry
    event: Cause
    private: Private | None
    id_hash: int  # the gate's hash of the event's key and id, or 0 if it has not been worked out
    encoded_private: bytes  # `private` as it was hashed, in an entry that was just decided
    scope: str
    run: str

    @property
    def erased(self) -> bool:
        return self.private is None and bool(self.entry.private)

    @property
    def reasons(self) -> list[Reason]:
        """The reasons in words. Where the entry has no values to hold them, its public code is explained."""
        if self.private:
            return [each.worded() for each in self.private.reasons]
        return [explain_code(self.entry.code)] if self.entry.code else []

    @property
    def is_erasure(self) -> bool:
        """Whether the entry records that its run's values are about to be deleted."""
        return type(self.event) is Erasure and self.entry.decision == "ALLOW"

    @property
    def revoked_key(self) -> bytes:
        """The key that the entry revokes for the whole deployment, or nothing."""
        event, is_accepted = self.event, self.entry.decision == "ALLOW"
        return event.key if is_accepted and type(event) is KeyChange and event.revoked and not event.scope else b""


def decoded_entry(
    entry: Entry, event: Cause, private: Private | None = None, id_hash: int = 0, encoded_private: bytes = b""
) -> DecodedEntry:
    scope, run = getattr(event, "scope", ""), getattr(event, "run", "")
    return DecodedEntry(entry, event, private, id_hash, encoded_private, scope, run)


read_cause = Decoder[Cause](*SIGNED, *OWN).read
_read_entry = Decoder(Entry).read
_read_private = Decoder(Private).read


def decode_entry(leaf: bytes, private: bytes | None) -> DecodedEntry:
    """Decode an entry's stored bytes and its decrypted values, and check that the entry names those values."""
    try:
        entry = _read_entry(leaf)
        if entry.ruling > RULING or entry.assurance > ASSURANCE:
            raise LaterVersion(f"entry {entry.sequence} was decided by a later version than this one: upgrade callgate")
        if private is not None and sha256(private).digest() != entry.private:
            raise LedgerDamaged(f"the values beside entry {entry.sequence} are not the ones that it names")
        return decoded_entry(entry, read_cause(entry.event), None if private is None else _read_private(private))
    except Unreadable as error:
        raise UsageError(f"the ledger has an entry that this version cannot read ({error}): upgrade callgate") from None
