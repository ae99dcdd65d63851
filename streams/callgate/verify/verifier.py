"""Verifying an export with nothing but the root's public key, in one pass and without holding it in memory."""

import re
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct, field

from callgate.errors import LedgerDamaged, UsageError
from callgate.files import read_text
from callgate.proof import seals
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.merkle import EMPTY_ROOT, Frontier, leaf_hash
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.codec import Unreadable, encode
from callgate.records.entries import decode_entry
from callgate.records.events import KeyChange
from callgate.records.exports import HASHED, ExportEnd, ExportEntries, ExportHead, ExportStart, Selection
from callgate.records.ledger import Checkpoint
from callgate.records.routing import partition_of
from callgate.verify.call_reports import CallReports
from callgate.verify.decisions import DecisionCounts, Incomplete, Progress
from callgate.verify.export_file import MAGIC, FrameReader
from callgate.verify.outputs import OutputCounts
from callgate.verify.partition import PartitionVerifier
from callgate.verify.saved_heads import SavedHeads, check_extends

Status = Literal["ok", "partial", "failed", "not checked"]

_LONGEST_KEY_FILE = 256


class Aspect(Struct):
    status: Status = "not checked"
    detail: str = ""


class Through(Struct):
    """A partition is valid through its entry `size - 1`."""

    partition: int
    size: int
    root: bytes
    time: int
    saved_head: int | None  # the size of the one that it extends


class Verification(Struct):
    integrity: Aspect = field(default_factory=Aspect)
    completeness: Aspect = field(default_factory=Aspect)
    rederivation: Aspect = field(default_factory=Aspect)
    deployment: bytes = b""
    exporter: str = ""
    selection: Selection = Selection()
    valid_through: list[Through] = []
    decisions: DecisionCounts = field(default_factory=DecisionCounts)
    artifacts: OutputCounts = field(default_factory=OutputCounts)

    @property
    def ok(self) -> bool:
        return all(aspect.status != "failed" for aspect in (self.integrity, self.completeness, self.rederivation))


def read_root_key(path: Path) -> bytes:
    text = "" if path.is_file() and path.stat().st_size > _LONGEST_KEY_FILE else read_text(path).strip()
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise UsageError(f"{path} is not a root public key, which is 64 hex digits: give the deployment's root.pub")
    return bytes.fromhex(text)


def verify(
    file: BinaryIO,
    root_key: bytes,
    heads: SavedHeads | None = None,
    *,
    rederive: bool = True,
    call_reports: CallReports | None = None,
    progress: Progress = lambda _: None,
) -> Verification:
    """What `call_reports` has gathered may be believed only if the result is ok."""
    if file.read(len(MAGIC)) != MAGIC:
        raise UsageError(
            "this file does not start as an export or a receipt of this version of callgate does: "
            "it is another kind of file, or was changed. Ask for a new one from `callgate export`"
        )
    verifier = _Verifier(FrameReader(file), rederive, call_reports, progress)
    try:
        return verifier.run(root_key, heads)
    except (LedgerDamaged, seals.BadSeal, Unreadable) as fault:
        # Nothing that was made of a damaged file means anything.
        return Verification(integrity=Aspect("failed", str(fault)))


class _Verifier:
    def __init__(
        self, frames: FrameReader, rederive: bool, call_reports: CallReports | None, progress: Progress
    ) -> None:
        self._frames, self._rederive, self._call_reports, self._progress = frames, rederive, call_reports, progress
        self._result, self._told = Verification(), 0
        self._revoked: set[bytes] = set()
        self._signers: set[bytes] = set()
        self._hidden = 0
        self._key_change = encode(KeyChange(key=b""))[:10]

    def run(self, root_key: bytes, heads: SavedHeads | None) -> Verification:
        result, start = self._result, self._frames.read()
        # 1. The genesis record ties all else to the root key.
        if not isinstance(start, ExportStart):
            raise LedgerDamaged("the file's first record is missing")
        trust = Trust(start.genesis.value)
        if trust.root != root_key:
            raise LedgerDamaged("the file names another root key than this one")
        trust.check_genesis(start.genesis.seal)
        result.deployment, result.selection, scope = trust.deployment, start.selection, start.selection.scope
        saved: dict[int, Checkpoint] = {}
        if heads:
            self._revoked.update(heads.revoked)
            try:
                saved = heads.opened(trust)
            except LedgerDamaged as fault:
                self._fail(result.completeness, fault)
        # 2. Each partition's entries lead to a gate's checkpoint.
        for partition in [partition_of(scope, trust.partitions)] if scope else range(trust.partitions):
            self._partition(trust, partition, saved.get(partition))
        # 3. The exporter's seal covers every byte, also those that no gate signed.
        end = self._frames.read()
        if not isinstance(end, ExportEnd):
            raise LedgerDamaged("the file has more partitions than its selection")
        exporter = trust.certificate(end.seal)
        try:
            seals.verify("export", self._frames.digest.digest(), end.seal)
        except seals.BadSeal:
            raise LedgerDamaged("the file has been changed since it was exported") from None
        result.exporter = exporter.name
        # 4. A key that any partition or the saved head revokes vouches for nothing.
        for key in self._revoked & {exporter.key, *self._signers}:
            what = "the file" if key == exporter.key else "a checkpoint"
            raise LedgerDamaged(f"{what} is signed by the key {key.hex()}, which was revoked")
        self._conclude()
        return result

    def _partition(self, trust: Trust, partition: int, saved: Checkpoint | None) -> None:
        result, tree, root_then = self._result, Frontier(), EMPTY_ROOT
        work = PartitionVerifier(PartitionRef(trust, partition), result.selection, result.decisions, result.artifacts)
        while isinstance(frame := self._frames.read(), ExportEntries):
            hashes = self._hashes(frame, partition, tree.size)
            if saved and tree.size < saved.size <= tree.size + len(hashes):
                root_then = tree.with_hashes(hashes[: saved.size - tree.size]).root()
            tree = tree.with_hashes(hashes)
            self._rework(work, frame)
            self._progress(self._frames.position - self._told)
            self._told = self._frames.position
        sealed = frame.checkpoint if isinstance(frame, ExportHead) else None
        head = sealed and read_checkpoint(trust, sealed.value, sealed.seal)
        if not sealed or not head or head.partition != partition:
            raise LedgerDamaged(f"partition {partition} does not end at a checkpoint that a gate signed")
        if (head.size, head.root) != (tree.size, tree.root()):
            raise LedgerDamaged(
                f"the {tree.size} entries of partition {partition} are not the {head.size} that its checkpoint signs"
            )
        self._signers.add(seals.key_of(sealed.seal))
        self._rework(work, None)
        self._hidden += work.gate.hidden
        if saved:
            try:
                check_extends(saved, tree.size, root_then, "the export")
            except LedgerDamaged as fault:
                self._fail(result.completeness, fault)
        result.valid_through.append(Through(partition, head.size, head.root, head.time, saved.size if saved else None))

    def _hashes(self, frame: ExportEntries, partition: int, first: int) -> list[bytes]:
        if not len(frame.forms) == len(frame.entries) == len(frame.private):
            raise LedgerDamaged(f"the entries of partition {partition} from {first} on are malformed")
        hashes: list[bytes] = []
        for form, leaf, private in zip(frame.forms, frame.entries, frame.private, strict=True):
            # An entry's last field is the digest of its values.
            if (private and not leaf.endswith(sha256(private).digest())) or (form == HASHED and len(leaf) != 32):
                raise LedgerDamaged(f"partition {partition}, entry {first + len(hashes)} or its values were changed")
            hashes.append(leaf if form == HASHED else leaf_hash(leaf))
            if self._key_change in leaf:
                try:
                    self._revoked.add(decode_entry(leaf, None).revoked_key)
                except UsageError:
                    raise LedgerDamaged(f"entry {first + len(hashes) - 1} cannot be read") from None
        return hashes

    def _rework(self, work: PartitionVerifier, frame: ExportEntries | None) -> None:
        """A finding here ends this work alone: integrity is still checked to the end."""
        if not self._rederive:
            return
        try:
            work.take(frame, self._call_reports) if frame else work.gate.finish()
        except LedgerDamaged as fault:
            self._rederive = False
            self._fail(self._result.completeness if isinstance(fault, Incomplete) else self._result.rederivation, fault)

    @staticmethod
    def _fail(aspect: Aspect, fault: Exception) -> None:
        if aspect.status != "failed":
            aspect.status, aspect.detail = "failed", str(fault)

    def _conclude(self) -> None:
        result, artifacts = self._result, self._result.artifacts
        total = sum(each.size for each in result.valid_through)
        result.integrity = Aspect("ok", f"{total} entries match what the gate signed, and no byte has changed")
        if not self._rederive:
            return
        skipped = sum(each.count for each in result.decisions.skipped.values())
        whole = not (skipped or artifacts.not_rebuilt)
        result.rederivation = Aspect(
            "ok" if whole else "partial",
            f"{result.decisions.decided} entries decided again and {artifacts.same} artifacts rebuilt, all the same"
            + ("" if whole else f"; {skipped} entries and {artifacts.not_rebuilt} artifacts could not be"),
        )
        if result.completeness.status == "failed":
            return
        if self._hidden:
            detail = f"{self._hidden} entries are only hashes: that they are other scopes' is the exporter's word"
            result.completeness = Aspect("partial", detail)
        else:
            of = f" of the scope {result.selection.scope}" if result.selection.scope else ""
            end = "the end of the period" if result.selection.until else "the checkpoint"
            result.completeness = Aspect("ok", f"no entry, inbound event or deadline{of} is missing up to {end}")
