"""The records of an export file. docs/audit.md gives their order."""

from typing import Annotated

from msgspec import Struct

# How an export gives an entry.
WHOLE, WITHHELD, ERASED, HASHED = range(4)
# Added to the form of an entry that is later than the period, where the clock was then set back into the period.
AHEAD = 4


class Sealed(Struct):
    """A record as it was in its topic."""

    value: bytes
    seal: bytes


class Selection(Struct, frozen=True):
    """What was asked for. Empty and 0 mean no bound."""

    scope: Annotated[str, "Other scopes' entries are given only by their hashes."] = ""
    run: Annotated[str, "Only this run and its descendants have their private parts."] = ""
    since: Annotated[int, "Earlier entries have no private parts."] = 0
    until: Annotated[int, "After the first later entry, entries are given only by their hashes."] = 0
    private: Annotated[bool, "Whether any private parts are included."] = False


class ExportStart(Struct):
    """The first record of an export."""

    genesis: Sealed
    selection: Selection
    time: int


class ExportEntries(Struct):
    """The next entries of a partition."""

    semantics: Annotated[int, "Ignored, since an exporter could choose it. Each entry names its own versions."]
    forms: Annotated[bytes, "For each entry: 0 whole, 1 values withheld, 2 erased, 3 only its hash; +4 if ahead."]
    entries: Annotated[list[bytes], "Each leaf or, in form 3, its leaf hash."]
    private: Annotated[list[bytes], "For each entry: its Private record in the clear, or empty."]
    artifacts: Annotated[list[Sealed], "The published artifacts that were made at these entries."]
    secret: Annotated[bytes, "The salt of the partition's first policy, where that is hashed here. Else empty."]


class ExportHead(Struct):
    """Ends a partition."""

    checkpoint: Sealed


class ExportEnd(Struct):
    """The last record of an export."""

    seal: Annotated[bytes, "The exporter's seal on the SHA-256 of every byte before this record's length."]
