"""Writes the ledger, or a part of it, to one file that `callgate.verify` can check anywhere.

Every entry up to a checkpoint is in the file at least as a hash, so a selection never breaks the Merkle tree. The
selection decides which entries are shown and which of those have their values.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from callgate.audit.checkpoints import CheckpointedLedger
from callgate.audit.published import sealed_outputs
from callgate.client.connection import Connection
from callgate.errors import UsageError
from callgate.ledger.reader import LedgerReader
from callgate.log.search import at
from callgate.proof.chain import CountedBlock
from callgate.proof.merkle import leaf_hash
from callgate.proof.outputs import ARTIFACTS
from callgate.records import exports
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.events import ClockStep, Opening, PolicyChange, RunStart
from callgate.records.exports import ExportEnd, ExportEntries, ExportHead, ExportStart, Sealed, Selection
from callgate.verify.decisions import Progress
from callgate.verify.export_file import MAGIC, FrameWriter, format_of

_FRAME_BYTES = 256 * 1024


class ExportCounts(Struct):
    entries: int = 0
    with_values: int = 0
    hashed: int = 0
    unsigned: int = 0  # left out, because no gate has signed a head that covers them


def export(
    connection: Connection, path: Path, selection: Selection | None = None, progress: Progress = lambda _: None
) -> ExportCounts:
    """Write an export, with an admin's credentials. The file appears whole or not at all, and only its owner can read
    it.
    """
    selection, credentials, counts = selection or Selection(), connection.credentials, ExportCounts()
    if not credentials.certificate:
        raise UsageError(f"an export takes an admin's credentials, and these are {credentials.principal}'s")
    selection = replace(selection, scope=connection.within(selection.scope))
    if selection.run and not selection.scope:
        raise UsageError("an export of one run needs that run's scope")
    _need_vacant(path)
    log, signer = connection.log, credentials.signer()
    first = log.run(at(log, "ledger", 0, 0))
    genesis = Sealed(connection.trust.genesis, first.seal if first else b"")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export") as folder:
        partial = Path(folder) / "partial"
        partial.touch(0o600)
        with partial.open("wb") as file:
            out = FrameWriter(file)
            out.write(ExportStart(genesis, selection, connection.transport.now()))
            for partition in connection.partitions(selection.scope):
                ledger = CheckpointedLedger(connection, partition)
                if signer.key in ledger.revoked:
                    raise UsageError(f"{credentials.principal}'s key was revoked: export with another admin's")
                for frame in _PartitionExporter(ledger, selection, counts).frames():
                    out.write(frame)
                    progress(len(frame.entries))
                out.write(ExportHead(ledger.sealed))
                counts.unsigned += ledger.unsigned
            out.write(ExportEnd(signer.seal("export", [out.digest.digest()])[0]))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return counts


def _need_vacant(path: Path) -> None:
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise UsageError(f"cannot write {path}: name a file in a folder that exists")
    if path.exists():
        with path.open("rb") as file:
            if (start := file.read(len(MAGIC))) and not format_of(start):
                raise UsageError(f"{path} exists and is not an earlier export: name another file")


class _PartitionExporter:
    def __init__(self, ledger: CheckpointedLedger, selection: Selection, counts: ExportCounts) -> None:
        self._ledger, self._selection, self._counts = ledger, selection, counts
        self._log, self._keyring = ledger.reader.log, ledger.reader.keyring
        self._family = {selection.run}
        self._is_past_period = self._has_policy = False
        self._set_back = self._last_set_back() if selection.until else 0
        self._artifacts = self._published()
        self._artifact = next(self._artifacts, None)

    def frames(self) -> Iterator[ExportEntries]:
        self._log.run(self._keyring.honour_deletions())
        frame, weight = None, 0
        for counted in self._ledger.blocks():
            if frame and weight >= _FRAME_BYTES:
                yield frame
                frame, weight = None, 0
            frame = frame or ExportEntries(0, b"", [], [], [], b"")
            self._add(frame, counted)
            weight += len(counted.block.body)
        if frame:
            yield frame
        for counted in self._ledger.reader.blocks():
            if any(decode_entry(leaf, None).is_erasure for leaf in counted.body.entries):
                raise UsageError("a run was erased after the last checkpoint: with a gate running, export again")

    def _last_set_back(self) -> int:
        """Return the number of the last entry that set the clock back into the period. No earlier entry ends the
        period.
        """
        found = 0
        for counted in LedgerReader(self._log, self._ledger.reader.partition_ref).blocks():
            for decoded in (decode_entry(leaf, None) for leaf in counted.body.entries):
                if isinstance(decoded.event, ClockStep) and decoded.entry.time <= self._selection.until:
                    found = decoded.entry.sequence
        return found

    async def _decrypted(self, counted: CountedBlock) -> list[bytes | None]:
        wanted = self._selection.private and not self._is_past_period
        return [await self._keyring.decrypt(each) if each and wanted else None for each in counted.body.private]

    def _add(self, frame: ExportEntries, counted: CountedBlock) -> None:
        forms, wanted, body = bytearray(), self._selection, counted.body
        for leaf, stored, plain in zip(
            body.entries, body.private, self._log.run(self._decrypted(counted)), strict=True
        ):
            decoded, private = decode_entry(leaf, None), b""
            entry, event, was_past_period = decoded.entry, decoded.event, self._is_past_period
            is_policy = isinstance(event, PolicyChange) and entry.decision == "ALLOW"
            if not self._is_shown(decoded):
                form, leaf_or_hash = exports.HASHED, leaf_hash(leaf)
                if is_policy and not self._has_policy:
                    values = decode_entry(leaf, plain).private
                    frame.secret = values.salt if values else b""
            else:
                form, leaf_or_hash = exports.WITHHELD if stored else exports.WHOLE, leaf
                is_ahead = 0 < wanted.until < entry.time and entry.sequence < self._set_back
                self._is_past_period |= 0 < wanted.until < entry.time and not is_ahead
                if (self._is_selected(decoded) or is_policy) and stored and wanted.private and not self._is_past_period:
                    private = plain or b""
                    form = exports.WHOLE if private else exports.ERASED
                form |= exports.AHEAD * is_ahead
            self._has_policy |= is_policy
            forms.append(form)
            frame.entries.append(leaf_or_hash)
            frame.private.append(private)
            while self._artifact and self._artifact[0].entry <= entry.sequence:
                if form != exports.HASHED and not was_past_period:
                    frame.artifacts.append(self._artifact[1])
                self._artifact = next(self._artifacts, None)
            self._counts.with_values += bool(private)
        frame.forms += forms
        self._counts.entries += len(forms)
        self._counts.hashed += forms.count(exports.HASHED)

    def _is_shown(self, decoded: DecodedEntry) -> bool:
        scope, event = self._selection.scope, decoded.event
        if scope and decoded.scope not in ("", scope):
            return False
        if scope and isinstance(event, Opening) and any(balance.scope != scope for balance in event.balances):
            return False
        # Erasures and revocations are shown even after the period, since the verifier needs them to judge the period.
        return not self._is_past_period or decoded.is_erasure or bool(decoded.revoked_key)

    def _is_selected(self, decoded: DecodedEntry) -> bool:
        wanted, event = self._selection, decoded.event
        if wanted.run:
            if isinstance(event, RunStart) and event.parent in self._family and decoded.entry.decision == "ALLOW":
                self._family.add(event.run)
            if decoded.run not in self._family:
                return False
        return decoded.entry.time >= wanted.since and wanted.scope in ("", decoded.scope)

    def _published(self) -> Iterator[tuple[AssuranceArtifact, Sealed]]:
        due = 0
        for artifact, record in sealed_outputs(self._log, self._ledger.reader.partition_ref, ARTIFACTS):
            if isinstance(artifact, AssuranceArtifact) and artifact.sequence >= due:
                due = artifact.sequence + 1
                yield artifact, Sealed(record.value, record.seal)
