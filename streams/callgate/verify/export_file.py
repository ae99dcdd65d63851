"""Reads and writes the framing of an export: the line `MAGIC`, and then records that are each preceded by their length.

Both sides keep a running digest of the bytes before the last record, which is what the exporter's seal signs.
docs/audit.md specifies the format.
"""

import re
from hashlib import sha256
from typing import BinaryIO

from msgspec import Struct

from callgate.errors import LedgerDamaged, UsageError
from callgate.records.codec import Decoder, Unreadable, encode
from callgate.records.exports import ExportEnd, ExportEntries, ExportHead, ExportStart
from callgate.records.ledger import MAX_RECORD
from callgate.records.versions import FORMAT

# An exporter names its own format, since it has read every entry that the file holds.
MAGIC = b"callgate-export/%d\n" % FORMAT
_ANY_MAGIC = re.compile(rb"callgate-export/([1-9][0-9]*)\n")
_LONGEST_MAGIC = 32
MAX_FRAME = 3 * MAX_RECORD

Frame = ExportStart | ExportEntries | ExportHead | ExportEnd
_read_frame = Decoder[Frame](ExportStart, ExportEntries, ExportHead, ExportEnd).read


def format_of(start: bytes) -> int:
    """Give the format of the export that starts with these bytes, or 0 if they are not the start of one."""
    found = _ANY_MAGIC.match(start)
    return int(found[1]) if found else 0


class FrameWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.digest = file, sha256(MAGIC)
        file.write(MAGIC)

    def write(self, record: Struct) -> None:
        value = encode(record)
        for part in (len(value).to_bytes(4), value):
            self.digest.update(part)
            self._file.write(part)


class FrameReader:
    """Reads the records of an export of this format or an earlier one. Any other file raises UsageError."""

    def __init__(self, file: BinaryIO) -> None:
        magic = file.readline(_LONGEST_MAGIC)
        if not (written := format_of(magic)):
            raise UsageError(
                "this file does not start as an export or a receipt does: "
                "it is another kind of file, or was changed. Ask for a new one from `callgate export`"
            )
        if written > FORMAT:
            raise UsageError(f"this export has format {written}, which this version cannot read: upgrade callgate")
        self._file, self.digest, self.position = file, sha256(magic), len(magic)

    def read(self) -> Frame:
        """Return the next record, or raise LedgerDamaged. A hostile length cannot make it read more than
        `MAX_FRAME`.
        """
        prefix = self._file.read(4)
        length = int.from_bytes(prefix)
        value = self._file.read(length) if length <= MAX_FRAME else b""
        if len(prefix) < 4 or len(value) < length:
            raise LedgerDamaged(f"the file is cut off or changed in the record at byte {self.position}")
        try:
            frame = _read_frame(value)
        except Unreadable:
            raise LedgerDamaged(f"the record at byte {self.position} cannot be read") from None
        self.position += 4 + length
        if not isinstance(frame, ExportEnd):
            self.digest.update(prefix)
            self.digest.update(value)
        elif self._file.read(1):
            raise LedgerDamaged(f"the file goes on after its end, at byte {self.position}")
        elif encode(frame) != value:  # no signature covers these bytes
            raise LedgerDamaged("the file's last record was changed")
        return frame
