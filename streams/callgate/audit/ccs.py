"""A call's decision as a CCS L1 receipt, for systems that take those. It proves nothing about the ledger."""

from base64 import b64encode
from hashlib import sha256
from typing import Any

import rfc8785

from callgate.audit.history import History
from callgate.audit.index import CallRow
from callgate.audit.receipts import deciding_entry
from callgate.records.entries import DecodedEntry
from callgate.records.events import FRESHNESS, Execution, Intent, Result
from callgate.records.payload import BadPayload, parse
from callgate.records.times import SECOND


def ccs_receipt(history: History, call: CallRow) -> dict[str, Any]:
    """Return a receipt signed with the caller's credentials. CCS has no word for a hold, so a held call
    reads `block`.
    """
    connection, decoded_entries = history.connection, history.entries_of(call)
    decided, signer = deciding_entry(decoded_entries), connection.credentials.signer()
    entry, event = decided.entry, decided.event
    assert isinstance(event, Intent | Execution)
    results = (each for each in decoded_entries if isinstance(each.event, Result) and each.entry.state != "none")
    result = next((each for each in results if each.entry.sequence > entry.sequence), None)
    allowed, time = entry.decision == "ALLOW", entry.time / SECOND
    fields: dict[str, Any] = {
        "receipt_version": "1.1",
        "trace_id": f"{call.scope}/{call.run}",
        "tool": call.tool or "(none)",
        "tool_call_id": call.id,
        "action": call.tool or "(none)",
        "verdict": "allow" if allowed else "block",
        "rule_summary": ", ".join(filter(None, [entry.code, *entry.rules])),
        "rule_version": entry.policy.hex(),
        "params_hash": event.digest.hex() or _hash(None),
        "args_digest": _payload_hash(decided),
        "request_hash": sha256(entry.event).hexdigest(),
        "response_hash": _payload_hash(result) if allowed else _hash({"blocked": True, "reason": entry.code}),
        "runtime_context_hash": _hash({"scope": call.scope, "run": call.run, "principal": entry.principal}),
        "config_hash": entry.policy.hex() or _hash(None),
        "verifier_source_class": "callgate",
        "deployment_mode": "in-process" if connection.is_embedded else "out-of-process",
        "issuer": f"callgate/{connection.trust.deployment.hex()}",
        "audience": call.scope,
        "nonce": event.id or str(entry.sequence),
        "sequence": entry.sequence,
        "timestamp": time,
        "issued_at": time,
        "verified_at": time,
        "expires_at": max(entry.deadline, entry.time + FRESHNESS) / SECOND,
        "max_clock_skew": FRESHNESS // SECOND,
        "latency_us": max(0, entry.time - event.time),
        "signing_algorithm": "Ed25519",
        "public_key": b64encode(signer.key).decode(),
        "public_key_fingerprint": sha256(signer.key).hexdigest()[:16],
    }
    return fields | {"signature": b64encode(signer.secret.sign(rfc8785.dumps(fields))).decode()}


def _payload_hash(decoded: DecodedEntry | None) -> str:
    """The ledger's salted digest stands in for a payload that is erased or has no canonical form."""
    if decoded and decoded.private:
        try:
            return _hash(parse(decoded.private.payload).value)
        except (BadPayload, rfc8785.CanonicalizationError):
            pass
    digest: bytes = getattr(decoded.event, "digest", b"") if decoded else b""
    return digest.hex() or _hash(None)


def _hash(value: Any) -> str:
    return sha256(rfc8785.dumps(value)).hexdigest()
