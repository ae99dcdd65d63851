"""An MCP server with which an agent checks its own run before it ends.

It must not become a way to probe the policy. So no tool takes a run's id, nothing is sent to the gate, and every
answer is one word from a fixed list, about what has already happened.
"""

import logging
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from msgspec import Struct, ValidationError, convert, field, json

from callgate.audit import receipts
from callgate.audit.history import History
from callgate.audit.index import EntryRow, RunRow
from callgate.errors import CallgateError, UsageError
from callgate.mcp import jsonrpc, stdin
from callgate.mcp.host.run import ClientRun
from callgate.mcp.jsonrpc import MalformedMessage, Message
from callgate.processors.assurance import preview
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.payload import MAX_PAYLOAD

logger = logging.getLogger("callgate")

_IDENTITY = {"name": "callgate-self-check", "version": "1"}
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_UNSUPPORTED_VERSION = -32022


class _NoArguments(Struct, forbid_unknown_fields=True):
    pass


class _Statement(Struct, forbid_unknown_fields=True, omit_defaults=True):
    tool: str = ""
    claim: str = ""
    evidence: str = ""
    args: dict[str, Any] = field(default_factory=dict)


class _Receipt(Struct, forbid_unknown_fields=True):
    receipt: str


class SelfCheck:
    def __init__(self, run: ClientRun, history: History) -> None:
        self._run, self._history = run, history

    def contract(self, _: _NoArguments) -> str:
        if (artifact := self._preview([])) is None:
            return "not-started"
        if not artifact.contract:
            return "no-contract"
        return "not-met" if "FAIL" in (artifact.contract_verification.status, artifact.evidence.status) else "met"

    def claim(self, claim: _Statement) -> str:
        """Check one statement. A name that the contract lacks is just unsupported, so names cannot be probed."""
        artifact = self._preview([json.decode(json.encode(claim))])
        codes = {finding.code for finding in artifact.evidence.details} if artifact else set()
        return "supported" if "CLAIM_SUPPORTED" in codes and "VALUES_ERASED" not in codes else "unsupported"

    def receipt(self, given: _Receipt) -> str:
        trust = self._history.connection.trust
        try:
            receipt = receipts.check(given.receipt, trust.root)
        except receipts.BadReceipt:
            return "bad"
        about = receipt.proven.trust.deployment, receipt.decoded.scope, receipt.decoded.run
        return "good" if about in {(trust.deployment, run.scope, run.id) for run in self._family()} else "other-run"

    def _family(self) -> list[RunRow]:
        """The caller's run and then its descendants, or nothing before its first call."""
        index, scope = self._history.index, self._run.setup.gate.scope
        index.update()
        own = "id = ? AND scope = ? AND principal = ?"
        family = index.select(RunRow, own, self._run.known().id, scope, self._run.principal)
        if family:
            ids, later = {family[0].id}, "scope = ? AND started >= ? AND parent != '' ORDER BY sequence"
            for run in index.select(RunRow, later, scope, family[0].started):
                if run.parent in ids:
                    ids.add(run.id)
                    family.append(run)
        return family

    def _preview(self, claims: list[dict[str, Any]]) -> AssuranceArtifact | None:
        if not (family := self._family()):
            return None
        history, root = self._history, family[0]
        if root.parent:
            raise UsageError(f"{root.id} is a child run, and only a root run can be checked")
        in_force = {row.scope: row for row in history.policy_entries(root.scope) if row.sequence < root.sequence}
        rows = list(in_force.values())
        for run in family:
            where = "scope = ? AND run = ? AND sequence >= ?"
            rows += history.index.select(EntryRow, where, run.scope, run.id, run.sequence)
        # Statements from an earlier attempt to end the run are left out.
        sequences = sorted(row.sequence for row in rows if (row.kind, row.run) != ("RunEnd", root.id))
        decoded_entries = history.decoded_entries(root.partition, sequences)
        # The agent must not learn what a policy that only observes would have decided.
        for entry in (decoded.entry for decoded in decoded_entries):
            entry.changes = [change for change in entry.changes if change.op != "observed"]
        return preview(history.connection.partition_ref(root.partition), decoded_entries, claims)


class _Tool(NamedTuple):
    answer: Callable[[SelfCheck, Any], str]
    arguments: type[Struct]
    answers: tuple[str, ...]
    description: str

    def definition(self, name: str) -> dict[str, Any]:
        [schema] = json.schema_components([self.arguments])[1].values()
        answer = {"answer": {"type": "string", "enum": self.answers}}
        return {
            "name": name,
            "description": self.description,
            "inputSchema": {key: value for key, value in schema.items() if key != "title"},
            "outputSchema": {"type": "object", "properties": answer, "required": ["answer"]},
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }


_TOOLS = {
    "check_contract": _Tool(
        SelfCheck.contract,
        _NoArguments,
        ("met", "not-met", "no-contract", "not-started"),
        "Whether this run would meet its contract if it ended now.",
    ),
    "check_claim": _Tool(
        SelfCheck.claim,
        _Statement,
        ("supported", "unsupported"),
        "Whether this run's record supports something that you are about to say you did. Give the `tool` that you "
        "called, with any of its `args`; or a `claim` or `evidence` by the name that your task gave it.",
    ),
    "check_receipt": _Tool(
        SelfCheck.receipt,
        _Receipt,
        ("good", "bad", "other-run"),
        "Whether a receipt is genuine and is for a call of this run. It does not say that the call succeeded.",
    ),
}


def serve(check: SelfCheck, answers: IO[bytes]) -> None:
    """Answer requests until standard input closes."""

    def receive(line: bytes) -> None:
        if not line:
            return
        try:
            message = jsonrpc.read(line)
            if not message.is_request:
                return
            answer = _answer(check, message)
        except MalformedMessage as fault:
            answer = fault.answer()
        answers.write(answer.raw + b"\n")
        answers.flush()

    stdin.read_all(stdin.LineSplitter(receive, jsonrpc.MAX_MESSAGE).feed)


def _answer(check: SelfCheck, request: Message) -> Message:
    if request.is_stateless and (asked := request.meta[jsonrpc.VERSION_KEY]) != jsonrpc.STATELESS:
        versions = {"supported": [jsonrpc.STATELESS], "requested": str(asked)[:64]}
        fault = {"code": _UNSUPPORTED_VERSION, "message": "unsupported protocol version", "data": versions}
        return jsonrpc.make(id=request.id, error=fault)
    cached = {"ttlMs": 0, "cacheScope": "private"} if request.is_stateless else {}
    result: dict[str, Any]
    match request.method:
        case "initialize":
            asked = request.params.get("protocolVersion")
            version = asked if asked in jsonrpc.HANDSHAKES else jsonrpc.HANDSHAKES[-1]
            result = {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _IDENTITY}
        case "server/discover":
            result = {"supportedVersions": [jsonrpc.STATELESS], "capabilities": _CAPABILITIES, **cached}
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": [tool.definition(name) for name, tool in _TOOLS.items()], **cached}
        case "tools/call":
            result = _call(check, request)
        case _:
            raise MalformedMessage(jsonrpc.METHOD_NOT_FOUND, "there is no such method", request.id)
    if request.is_stateless:
        result |= {"resultType": "complete", "_meta": {f"{jsonrpc.RESERVED}serverInfo": _IDENTITY}}
    return jsonrpc.make(id=request.id, result=result)


def _call(check: SelfCheck, request: Message) -> dict[str, Any]:
    if not (tool := _TOOLS.get(str(request.params.get("name")))):
        raise MalformedMessage(jsonrpc.INVALID_PARAMS, f"the tools are {', '.join(_TOOLS)}", request.id)
    if len(request.raw) > MAX_PAYLOAD:
        return _failure("the arguments are larger than 8 MiB")
    try:
        arguments = convert(request.params.get("arguments") or {}, tool.arguments)
    except ValidationError as error:
        return _failure(f"the arguments do not fit: {str(error)[:200]}")
    try:
        answer = {"answer": tool.answer(check, arguments)}
    except (CallgateError, OSError) as error:
        logger.warning("a check could not be made: %s", error)
        return _failure("this cannot be checked right now")
    return {"content": [{"type": "text", "text": json.encode(answer).decode()}], "structuredContent": answer}


def _failure(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": True}
