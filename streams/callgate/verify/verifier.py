"""Verifies an export with the root public key alone, in one pass and without holding the file in memory.

The code repeats the numbers of these steps. Steps 2 to 5 are taken for each partition that the export's selection
covers, in order, so no partition can be left out.

1. The genesis record is sealed by the auditor's root key. This stops a history that was made up under other keys, since
   every certificate below must come from that root and name that deployment.
2. Each entry's values hash to the digest in the entry, and the entry is added to a Merkle tree. This stops changed
   arguments, results and policies.
3. Each entry is decided again under the versions that it names, and each artifact is rebuilt, as `partition` describes.
   This stops a gate that forged or passed over an event, decided against its policy or published a false artifact, and
   an exporter who passes values off as erased.
4. The tree has the size and root of a checkpoint that a certified gate sealed. This stops anyone without a gate's key
   from changing, adding, dropping or reordering entries.
5. The tree extends the auditor's saved head, if one is given. This stops an operator who holds a gate's key from
   cutting off the ledger's end or signing a second history.
6. The exporter's seal covers every byte before it. This stops later changes to what no gate signed, such as the
   selection and which values are withheld.
7. No key that sealed a checkpoint or the file is revoked, in any partition or in the saved heads. This stops a thief
   who uses a key after its revocation.

Steps 3 and 5 decide the aspects of completeness and re-derivation. A failure of any other step is one of integrity, and
voids the whole result.

Two things are left unchecked on purpose. Blocks are not in the file, because a block's seal only proposes it and a
checkpoint shows that it counted. And without a saved head, any signed beginning of a ledger verifies.
"""

import re
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from callgate.errors import LedgerDamaged, UsageError
from callgate.files import read_text
from callgate.proof import seals
from callgate.proof.checkpoints import read_checkpoint
from callgate.proof.merkle import EMPTY_ROOT, Frontier, leaf_hash
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.codec import Unreadable, encode
from callgate.records.entries import LaterVersion, decode_entry
from callgate.records.events import KeyChange
from callgate.records.exports import HASHED, ExportEnd, ExportEntries, ExportHead, ExportStart
from callgate.records.ledger import Checkpoint
from callgate.records.routing import partition_of
from callgate.verify.call_reports import CallReports
from callgate.verify.decisions import Incomplete, Progress
from callgate.verify.export_file import Frame, FrameReader
from callgate.verify.partition import PartitionVerifier
from callgate.verify.report import AspectResult, Verification, VerifiedHead
from callgate.verify.saved_heads import SavedHeads, check_extends
from callgate.verify.summary import Status, summarize

_LONGEST_KEY_FILE = 256
# An entry holds its event's bytes, so one that lacks this Avro header revokes no key and need not be decoded.
_KEY_CHANGE_HEADER = encode(KeyChange(key=b""))[:10]


def read_root_key(path: Path) -> bytes:
    """Read a deployment's root.pub, which the auditor must get from a source that they trust."""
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
    """Verify the export in `file`, and return the findings. Raise UsageError if it is not an export that this
    version can read.

    With `rederive` false, step 3 is left out. `call_reports` is filled in while the file is read, so it may be believed
    only if the result is ok.
    """
    verifier = _Verifier(FrameReader(file), rederive, call_reports, progress)
    try:
        return verifier.run(root_key, heads)
    except (LedgerDamaged, seals.BadSeal, Unreadable) as fault:
        # The counts and findings so far came from a damaged file, so none of them is reported.
        return Verification(summary=str(fault), integrity=AspectResult("failed", str(fault)))


class _Verifier:
    """One pass over one file. A fault of integrity is raised, and any other finding is recorded in the result."""

    def __init__(
        self, frames: FrameReader, rederive: bool, call_reports: CallReports | None, progress: Progress
    ) -> None:
        self._frames, self._rederive, self._call_reports, self._progress = frames, rederive, call_reports, progress
        self._result = Verification()
        self._revoked: set[bytes] = set()
        self._checkpoint_keys: set[bytes] = set()
        self._hidden = 0  # entries that were given only by their hashes
        self._reported_position = 0
        self._later: LaterVersion | None = None

    def run(self, root_key: bytes, heads: SavedHeads | None) -> Verification:
        result = self._result
        # 1. The genesis record is sealed by the auditor's root key.
        trust = self._check_genesis(root_key)
        saved = self._open_saved_heads(trust, heads) if heads else {}
        scope = result.selection.scope
        for partition in [partition_of(scope, trust.partitions)] if scope else range(trust.partitions):
            self._check_partition(trust, partition, saved.get(partition))  # steps 2 to 5
        # 6. The exporter's seal covers every byte.
        exporter_key = self._check_exporter(trust)
        # 7. No key that signed a checkpoint or the file is revoked.
        for key in self._revoked & {exporter_key, *self._checkpoint_keys}:
            what = "the file" if key == exporter_key else "a checkpoint"
            raise LedgerDamaged(f"{what} is signed by the key {key.hex()}, which was revoked")
        # Only now is it known that a gate named the later version, and not somebody who edited the file.
        if self._later:
            raise self._later
        self._conclude()
        result.status, result.summary = self._summarize()
        return result

    def _check_partition(self, trust: Trust, partition: int, saved: Checkpoint | None) -> None:
        result, tree, root_at_saved_size = self._result, Frontier(), EMPTY_ROOT
        verifier = PartitionVerifier(PartitionRef(trust, partition), result, self._call_reports)
        while isinstance(frame := self._frames.read(), ExportEntries):
            # 2. Each entry's values are those that it names, and the entry joins the tree.
            hashes = self._leaf_hashes(frame, partition, tree.size)
            if saved and tree.size < saved.size <= tree.size + len(hashes):
                root_at_saved_size = tree.with_hashes(hashes[: saved.size - tree.size]).root()
            tree = tree.with_hashes(hashes)
            # 3. The entries and their artifacts follow from the signed events.
            self._rederive_with(partial(verifier.check, frame))
            self._progress(self._frames.position - self._reported_position)
            self._reported_position = self._frames.position
        # 4. The tree is the one that a gate's checkpoint signs.
        head = self._check_checkpoint(trust, partition, frame, tree)
        # Step 3 ends only here, because a run's erasure comes later in the ledger than the values that it explains.
        self._rederive_with(verifier.decisions.finish)
        self._hidden += verifier.decisions.hidden
        # 5. The tree extends the head that the auditor saved.
        if saved:
            try:
                check_extends(saved, tree.size, root_at_saved_size, "the export")
            except LedgerDamaged as fault:
                self._fail(result.completeness, fault)
        saved_size = saved.size if saved else None
        result.valid_through.append(VerifiedHead(partition, head.size, head.root, head.time, saved_size))

    def _check_genesis(self, root_key: bytes) -> Trust:
        start = self._frames.read()
        if not isinstance(start, ExportStart):
            raise LedgerDamaged("the file's first record is missing")
        trust = Trust(start.genesis.value)
        if trust.root != root_key:
            raise LedgerDamaged("the file names another root key than this one")
        trust.check_genesis(start.genesis.seal)
        self._result.deployment, self._result.selection = trust.deployment, start.selection
        return trust

    def _open_saved_heads(self, trust: Trust, heads: SavedHeads) -> dict[int, Checkpoint]:
        self._revoked.update(heads.revoked)
        try:
            return heads.opened(trust)
        except LedgerDamaged as fault:
            self._fail(self._result.completeness, fault)
            return {}

    def _leaf_hashes(self, frame: ExportEntries, partition: int, first: int) -> list[bytes]:
        """Return the frame's leaf hashes, and collect the keys that its entries revoke for step 7."""
        if not len(frame.forms) == len(frame.entries) == len(frame.private):
            raise LedgerDamaged(f"the entries of partition {partition} from {first} on are malformed")
        hashes: list[bytes] = []
        for form, leaf, private in zip(frame.forms, frame.entries, frame.private, strict=True):
            # An entry's last field is the digest of its values.
            if (private and not leaf.endswith(sha256(private).digest())) or (form == HASHED and len(leaf) != 32):
                raise LedgerDamaged(f"partition {partition}, entry {first + len(hashes)} or its values were changed")
            hashes.append(leaf if form == HASHED else leaf_hash(leaf))
            if _KEY_CHANGE_HEADER in leaf:
                try:
                    self._revoked.add(decode_entry(leaf, None).revoked_key)
                except LaterVersion as later:
                    self._later = later
                except UsageError:
                    raise LedgerDamaged(f"entry {first + len(hashes) - 1} cannot be read") from None
        return hashes

    def _rederive_with(self, check: Callable[[], None]) -> None:
        """Run a part of step 3. Its first finding ends that step for the whole file, and the other steps go on."""
        if not self._rederive:
            return
        try:
            check()
        except LaterVersion as later:
            self._rederive, self._later = False, later
        except LedgerDamaged as fault:
            self._rederive = False
            self._fail(self._result.completeness if isinstance(fault, Incomplete) else self._result.rederivation, fault)

    def _check_checkpoint(self, trust: Trust, partition: int, frame: Frame, tree: Frontier) -> Checkpoint:
        sealed = frame.checkpoint if isinstance(frame, ExportHead) else None
        head = read_checkpoint(trust, sealed.value, sealed.seal) if sealed else None
        if not sealed or not head or head.partition != partition:
            raise LedgerDamaged(f"partition {partition} does not end at a checkpoint that a gate signed")
        if (head.size, head.root) != (tree.size, tree.root()):
            raise LedgerDamaged(
                f"the {tree.size} entries of partition {partition} are not the {head.size} that its checkpoint signs"
            )
        self._checkpoint_keys.add(seals.key_of(sealed.seal))
        return head

    def _check_exporter(self, trust: Trust) -> bytes:
        """Check the seal at the end of the file, and return the key that made it."""
        end = self._frames.read()
        if not isinstance(end, ExportEnd):
            raise LedgerDamaged("the file has more partitions than its selection")
        exporter = trust.certificate(end.seal)
        try:
            seals.verify("export", self._frames.digest.digest(), end.seal)
        except seals.BadSeal:
            raise LedgerDamaged("the file has been changed since it was exported") from None
        self._result.exporter = exporter.name
        return exporter.key

    @staticmethod
    def _fail(aspect: AspectResult, fault: Exception) -> None:
        if aspect.status != "failed":
            aspect.status, aspect.detail = "failed", str(fault)

    def _summarize(self) -> tuple[Status, str]:
        result = self._result
        for aspect in (result.rederivation, result.completeness):
            if aspect.status == "failed":
                return "failed", aspect.detail
        if not self._rederive:
            return "partial", "checked that no byte has changed; not checked: any signed event, decision or artifact"
        return summarize(result.decisions, {"artifacts": result.artifacts}, self._hidden)

    def _conclude(self) -> None:
        """Give a status to each aspect that was checked and did not fail."""
        result, artifacts = self._result, self._result.artifacts
        total = sum(each.size for each in result.valid_through)
        result.integrity = AspectResult("ok", f"{total} entries match what the gate signed, and no byte has changed")
        if not self._rederive:
            return
        skipped, drifted = result.decisions.not_decided, result.decisions.drift.count
        whole, rebuilt = not (skipped or artifacts.not_rebuilt), artifacts.same + artifacts.reworded
        result.rederivation = AspectResult(
            "drift" if drifted else "ok" if whole else "partial",
            f"{result.decisions.decided} entries decided again and {rebuilt} artifacts rebuilt, all the same"
            + ("" if whole else f"; {skipped} entries and {artifacts.not_rebuilt} artifacts could not be")
            + (f"; this version would treat {drifted} differently" if drifted else ""),
        )
        if result.completeness.status == "failed":
            return
        if self._hidden:
            detail = f"{self._hidden} entries are only hashes: that they are other scopes' is the exporter's word"
            result.completeness = AspectResult("partial", detail)
        else:
            of = f" of the scope {result.selection.scope}" if result.selection.scope else ""
            end = "the end of the period" if result.selection.until else "the checkpoint"
            result.completeness = AspectResult("ok", f"no entry, inbound event or deadline{of} is missing up to {end}")
