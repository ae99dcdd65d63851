"""Looks up runs, calls and policies. The index finds their entries, which are then read from the ledger."""

import threading
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, json

from callgate.audit.index import CallRow, EntryRow, Index, RunRow
from callgate.client.connection import Connection
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.keyring import Keyring
from callgate.ledger.publisher import unseal
from callgate.log.protocol import Record
from callgate.log.search import at
from callgate.policy.rulings import PolicySource
from callgate.processors.correlator import CorrelatedRun, Correlation, correlate
from callgate.proof.outputs import ARTIFACTS
from callgate.proof.seals import BadSeal
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.calls import Call
from callgate.records.codec import decode
from callgate.records.entries import DecodedEntry, decode_entry
from callgate.records.events import PolicyChange
from callgate.records.ledger import Block, BlockBody


class PolicyVersion(Struct):
    scope: str  # empty: the deployment's default
    version: int
    digest: bytes
    time: int
    admin: str
    source: PolicySource | None


class History:
    """Look-ups over one deployment. Credentials that are limited to one scope find nothing of any other."""

    def __init__(self, connection: Connection, folder: Path) -> None:
        self.connection = connection
        self.index = Index(connection, folder)
        self._keyrings: dict[int, Keyring] = {}
        self._lock = threading.RLock()
        self._last_read: dict[tuple[int, int], Record] = {}  # ledger records, by partition and offset

    def within(self, scope: str = "") -> tuple[str, str]:
        """Return an SQL condition that limits a query to the scope, and the value for its one placeholder."""
        scope = self.connection.within(scope)
        return ("scope = ?", scope) if scope else ("? = ''", "")

    def find_run(self, run: str, scope: str = "") -> RunRow:
        condition, value = self.within(scope)
        found = self.index.select(RunRow, f"id = ? AND {condition}", run, value)
        if len(found) > 1:
            raise UsageError(f"several scopes have a run {run}: add --scope")
        if not found:
            raise UsageError(f"there is no run {run}: `callgate runs` lists them")
        return found[0]

    def find_call(self, call: str, scope: str = "", run: str = "") -> CallRow:
        condition, value = self.within(scope)
        found = self.index.select(CallRow, f"id = ? AND ? IN ('', run) AND {condition} LIMIT 2", call, run, value)
        if len(found) > 1:
            raise UsageError(f"several runs have a call {call}: add --run, and --scope if need be")
        if not found:
            raise UsageError(f"there is no call {call}: `callgate runs RUN` lists a run's calls")
        return found[0]

    def keyring(self, partition: int) -> Keyring:
        """Return the partition's keyring, after it has learnt of every key that was deleted so far."""
        log = self.connection.log
        with self._lock:
            keyring = self._keyrings.get(partition) or self._keyrings.setdefault(partition, Keyring(log, partition))
            log.run(keyring.honour_deletions())
            return keyring

    def decoded_entries(self, partition: int, sequences: Iterable[int]) -> list[DecodedEntry]:
        """These entries, with their values unless those were erased."""
        log, found = self.connection.log, []
        with self._lock:
            keyring = self.keyring(partition)
            first, body = 0, BlockBody([], [], [])
            for sequence in sequences:
                if not first <= sequence < first + len(body.entries):
                    first, body = self._block(partition, sequence)
                stored = body.private[sequence - first]
                private = log.run(keyring.decrypt(stored)) if stored else None
                found.append(decode_entry(body.entries[sequence - first], private))
        return found

    def entries_of(self, call: CallRow) -> list[DecodedEntry]:
        """Every entry that names the call, refused events too."""
        where = "call = ? AND call != '' AND scope = ? AND run = ? AND sequence >= ? ORDER BY sequence"
        rows = self.index.select(EntryRow, where, call.id, call.scope, call.run, call.sequence)
        return self.decoded_entries(call.partition, [row.sequence for row in rows])

    def changes_of(self, call: CallRow) -> list[DecodedEntry]:
        """Return only the call's entries that `joined` needs. An agent that polls a held call may add thousands of
        others.
        """
        query = (
            "SELECT sequence FROM (SELECT sequence, kind, decision, state, lag(state) OVER (ORDER BY sequence) AS was"
            " FROM entries INDEXED BY entries_of_call"
            " WHERE call = ? AND call != '' AND scope = ? AND run = ? AND sequence >= ? AND state != 'none')"
            " WHERE state IS NOT was OR (kind = 'Approval' AND decision = 'ALLOW')"
        )
        rows = self.index.query(query, call.id, call.scope, call.run, call.sequence)
        return self.decoded_entries(call.partition, [sequence for (sequence,) in rows])

    def joined(self, row: CallRow, decoded_entries: list[DecodedEntry]) -> Call:
        """The call as the correlator makes it from those entries."""
        run = root = self.find_run(row.run, row.scope)
        while root.parent:
            root = self.find_run(root.parent, row.scope)
        state = Correlation(runs={(row.scope, row.run): CorrelatedRun(run.principal, root.on_behalf_of, root.purpose)})
        partition_ref = self.connection.partition_ref(row.partition)
        return [call for decoded in decoded_entries if (call := correlate(partition_ref, state, decoded))][-1]

    def artifact(self, run: RunRow) -> AssuranceArtifact | None:
        log = self.connection.log
        record = log.run(at(log, "artifacts", run.partition, run.artifact)) if run.artifact >= 0 else None
        artifact = unseal(self.connection.partition_ref(run.partition), ARTIFACTS, record) if record else None
        return artifact if isinstance(artifact, AssuranceArtifact) else None

    def policies(self, scope: str) -> list[PolicyVersion]:
        """The scope's own policies and the default ones, oldest first."""
        return self.policy_versions(self.policy_entries(scope))

    def policy_entries(self, scope: str) -> list[EntryRow]:
        where = "scope IN ('', ?) AND run = '' AND kind = 'PolicyChange' AND decision = 'ALLOW' AND +partition = ?"
        rows = self.index.select(EntryRow, where, scope, self.connection.partitions(scope)[0])
        return sorted(rows, key=lambda row: row.sequence)

    def policy_versions(self, rows: list[EntryRow]) -> list[PolicyVersion]:
        versions = []
        for decoded in self.decoded_entries(rows[0].partition, [row.sequence for row in rows]) if rows else ():
            entry, event, payload = decoded.entry, decoded.event, decoded.private.payload if decoded.private else b""
            assert isinstance(event, PolicyChange)
            source = json.decode(payload, type=PolicySource) if payload else None
            digest = sha256(payload).digest()
            versions.append(PolicyVersion(event.scope, event.replaces + 1, digest, entry.time, entry.principal, source))
        return versions

    def _block(self, partition: int, sequence: int) -> tuple[int, BlockBody]:
        query = "SELECT first, offset FROM blocks WHERE partition = ? AND first <= ? ORDER BY first DESC LIMIT 1"
        [(first, offset)] = self.index.query(query, partition, sequence)
        log = self.connection.log
        if (partition, offset) not in self._last_read:
            self._last_read = {
                (partition, each.offset): each for each in log.run(log.read("ledger", partition, offset))
            }
        record = self._last_read.get((partition, offset))
        try:
            if record and self.connection.trust.from_gate("block", record.value, record.seal):
                return first, decode(decode(record.value, Block).body, BlockBody)
        except BadSeal:
            pass
        raise LedgerDamaged(f"the block that holds entry {sequence} has changed or is gone: run `callgate replay`")
