"""How records that earlier releases stored are read as today's types.

Stored bytes are never rewritten, because they are hashed. Each is read by the schema that it was written with, which is
kept under `schemas/format-N/` and found by its fingerprint. A function here then fills in what that schema lacked.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from callgate.records.ledger import Entry, Private
from callgate.records.messages import message

Fields = dict[str, Any]


def _entry_of_format_1(fields: Fields) -> Fields:
    return fields | {"ruling": 1, "inspection": "1", "assurance": 1}


def _private_of_format_1(fields: Fields) -> Fields:
    """Format 1 recorded no findings, and its reasons are in words."""
    reasons = [each | {"detail": message("text/verbatim", each["message"]).encoded()} for each in fields["reasons"]]
    return fields | {"findings": [], "reasons": reasons}


# For each type: its earlier schemas' files, each with the function that brings a record's fields up to date.
EARLIER: dict[type[Struct], dict[str, Callable[[Fields], Fields]]] = {
    Entry: {"format-1/entry.avsc": _entry_of_format_1},
    Private: {"format-1/private.avsc": _private_of_format_1},
}
