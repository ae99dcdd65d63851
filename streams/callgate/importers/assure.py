"""Judging a recorded run with the correlator and assurance code that judge a gate's ledger.

The calls have already happened, so they are written down as entries that were observed, and no gate refuses any.
"""

from collections.abc import Iterator
from hashlib import sha256

from msgspec import Struct

from callgate.importers.model import RecordedCall, Recording, texts
from callgate.policy.cel.functions import canonical
from callgate.policy.contracts import Contract
from callgate.policy.error_results import is_error
from callgate.processors.assurance.processor import Assurance, assure
from callgate.processors.assurance.state import MAX_FINDINGS, RunHistory
from callgate.proof.keys import SecretKey
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.artifacts import AssuranceArtifact, Finding
from callgate.records.codec import encode
from callgate.records.entries import DecodedEntry, decoded_entry
from callgate.records.events import Approval, Intent, Result, RunEnd, RunEvent, RunStart
from callgate.records.identifiers import is_name
from callgate.records.ledger import CallState, Change, Decision, Entry, Genesis, Private
from callgate.records.payload import BadPayload, Document, parse
from callgate.records.versions import ASSURANCE, RULING

OBSERVED = "observed, not enforced"

_SCOPE = "recording"


class JudgedRecording(Struct):
    artifact: AssuranceArtifact
    lines: list[int]  # for each entry that a finding may cite, its line in the file, or 0


class _FixedContract(Assurance):
    given: Contract | None = None

    def contract(self, root: RunHistory) -> Contract | None:
        return self.given


def judge(recording: Recording, contract: Contract, target: str = "") -> JudgedRecording:
    partition_ref = PartitionRef(Trust(encode(Genesis(SecretKey(bytes(32)).public, 1, 0, b"recording"))), 0)
    state, ledger = _FixedContract(given=contract), _ObservedLedger(recording, contract)
    for decoded in ledger.decoded_entries(target):
        assure(partition_ref, state, decoded)
    state.runs[_SCOPE, ledger.run].violations += [
        Finding("MALFORMED_OBSERVATION", "FAIL", f"Line {problem.line}: {problem.message}.", [0])
        for problem in recording.problems[:MAX_FINDINGS]
    ]
    artifact = assure(partition_ref, state, ledger.end())
    assert artifact
    artifact.deployment, artifact.enforcement, artifact.incident_id = b"", OBSERVED, target or None
    return JudgedRecording(artifact, ledger.lines)


class _ObservedLedger:
    def __init__(self, recording: Recording, contract: Contract) -> None:
        self._recording, self._contract = recording, contract
        self.run = _name(recording.id)
        self.lines: list[int] = []

    def decoded_entries(self, target: str) -> Iterator[DecodedEntry]:
        recording = self._recording
        about = texts(request=recording.request, target=target)
        yield self._append(RunStart(run=self.run), 0, about, Change("contract", self._contract.name, value="0"))
        for step, index in recording.steps:
            call = recording.calls[index]
            approved = any(each.approve for each in call.approvals)
            gated = approved or call.status in ("held", "rejected")
            if step == "request":
                yield self._intent(call, index, "held" if gated else "running", approved=False)
            elif step == "approval" and gated:
                vote = Approval(run=self.run, call=self._id(index), hold=0, approve=approved)
                yield self._append(vote, call.approvals[0].line, state="approved" if approved else "rejected")
                if approved:
                    yield self._intent(call, index, "running", approved=True)
            elif step == "result":
                yield self._result(call, index)

    def end(self) -> DecodedEntry:
        return self._append(RunEnd(run=self.run), 0, texts(text=self._recording.text), Change("end"), Change("forget"))

    def _id(self, index: int) -> str:
        given = self._recording.calls[index].id
        return given if is_name(given) else f"unnamed call {index + 1}"

    def _action(self, tool: str) -> str:
        """The contract's name for a tool, where one of the two leaves out the MCP server."""
        names = self._contract.names
        if tool in names or self._recording.format == "trueforge":
            bare = tool.rpartition(":")[2]
            return bare if tool not in names and tool.startswith("mcp:") and bare in names else _name(tool)
        served = [name for name in names if name.startswith("mcp:") and name.endswith(f":{tool}")]
        return served[0] if len(served) == 1 else _name(tool)

    def _intent(self, call: RecordedCall, index: int, state: CallState, approved: bool) -> DecodedEntry:
        action, args = self._action(call.tool), _read(call.args)
        # Listing tools is no call at a gate either, so it needs no declaring.
        would: Decision = (
            "ALLOW" if call.listing and action not in self._contract.names else self._contract.decide(action)
        )
        if call.approvals and would == "ALLOW":  # the runtime itself asked for one
            would = "APPROVAL_REQUIRED"
        observed = Change("observed", value="ALLOW" if approved and would == "APPROVAL_REQUIRED" else would)
        intent = Intent(run=self.run, call=self._id(index), tool=action)
        decoded = self._append(intent, call.line, args.raw if args else b"", observed, state=state)
        assert decoded.private
        decoded.private.content = sha256(
            action.encode() + b"\0" + (canonical(args.value) if args else call.args)
        ).digest()
        return decoded

    def _result(self, call: RecordedCall, index: int) -> DecodedEntry:
        result = _read(call.result)
        changes = [Change("unverified")] if result is None or is_error(result.value) else []
        event = Result(run=self.run, call=self._id(index), nonce=b"", status="succeeded")
        state: CallState = "succeeded" if call.status == "succeeded" else "failed"
        return self._append(event, call.result_line, result.raw if result else b"", *changes, state=state)

    def _append(
        self, event: RunEvent, line: int, payload: bytes = b"", *changes: Change, state: CallState = "none"
    ) -> DecodedEntry:
        event.scope, event.digest = _SCOPE, sha256(payload).digest()
        signer, call = "user" if isinstance(event, Approval) else "agent", getattr(event, "call", "")
        head = (len(self.lines), self._recording.ended, -1, b"", b"", signer, b"")
        entry = Entry(*head, "ALLOW", "", [], call, state, 0, list(changes), RULING, "", ASSURANCE, event.digest)
        self.lines.append(line)
        return decoded_entry(entry, event, Private(b"", payload, [], [], b"", "", []))


def _read(raw: bytes) -> Document | None:
    try:
        return parse(raw)
    except BadPayload:
        return None


def _name(text: str) -> str:
    return text if is_name(text) else ascii(text)[:200]
