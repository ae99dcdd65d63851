"""The first half of a decision: inspecting an admitted event's payload.

Inspection runs the patterns and parsers, which change with every release. It gives findings, and the payload as the
ledger will keep it, with its credentials masked. The rules then see only those two. So a later version can rule on an
entry again from what was recorded, whatever its own parsers would find.
"""

from msgspec import ValidationError, convert

from callgate.errors import PolicyError
from callgate.policy.error_results import is_error
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.policy.screening import NOTHING_FOUND, Screening, screen_arguments, screen_credentials
from callgate.processors.gate.admission import SignedEvent
from callgate.processors.gate.context import Inspection, content_of
from callgate.processors.gate.state import GateState, KeyHolder, ScopeState, TrackedCall
from callgate.records.events import CLAIMS, Event, Execution, Intent, PolicyChange, Result
from callgate.records.ledger import PayloadFinding
from callgate.records.messages import Message, message
from callgate.records.payload import BadPayload, Document, mask, parse, well_formed

MAX_MASKS = 10_000

_TOO_MANY = PayloadFinding("credential", "too-many", detail=message("credential/too-many", MAX_MASKS).encoded())
ERROR_RESULT = PayloadFinding("error-result")


def inspect(state: GateState, scope: ScopeState, signer: KeyHolder, signed: SignedEvent) -> Inspection:
    """Inspect an event's payload. It raises nothing: a payload that cannot be inspected is a finding too."""
    event, document = signed.event, signed.document
    if signed.earlier_fault:
        return _faulty(signed.earlier_fault)
    if document is None:
        return _unreadable(signed.payload_fault) if signed.payload_fault else Inspection(None)
    try:
        screening = _screen(state, scope, signer, event, document)
        if not screening.masks:
            return Inspection(document, screening.findings, (), screening.version)
        content = content_of(event, document) if isinstance(event, CLAIMS) else b""
        if len(screening.masks) > MAX_MASKS:
            return Inspection(parse(b"{}"), [_TOO_MANY], (), screening.version, True, content)
        masked = parse(mask(document.raw, screening.masks))
        return Inspection(masked, screening.findings, screening.masks, screening.version, False, content)
    except BadPayload as fault:  # masks have made it too large, or two of its keys the same
        return _unreadable(fault.message)
    except Exception as fault:
        return _faulty(type(fault).__name__)


def _screen(state: GateState, scope: ScopeState, signer: KeyHolder, event: Event, document: Document) -> Screening:
    if type(event) is Intent or type(event) is Execution:
        return screen_arguments(state.policy(scope), event.tool, document)
    if type(event) is Result:
        call = find_call(scope, event.run, event.call)
        found = screen_credentials(document, state.policy(scope), call.tool) if call else screen_credentials(document)
        is_failure = event.status == "succeeded" and is_error(document.value)
        return Screening([*found.findings, ERROR_RESULT], found.masks) if is_failure else found
    if type(event) is not PolicyChange or "admin" not in signer.kinds:
        return screen_credentials(document)
    if (fault := _policy_fault(document)) is None:
        return NOTHING_FOUND  # a policy is replayed as it was written, so nothing in it is masked
    found = screen_credentials(document)
    return Screening([PayloadFinding("bad-policy", detail=fault.encoded()), *found.findings], found.masks)


def _policy_fault(document: Document) -> Message | None:
    """Say why today's loader refuses a new policy. Loaders grow stricter, so that is a finding and not a ruling."""
    if well_formed(document.raw) != document.raw:
        return message("bad-policy/encoding")
    try:
        load(convert(document.value, PolicySource))
    except ValidationError:
        return message("bad-payload/fields")
    except PolicyError as error:
        return message("bad-policy/line", error.problems[0].line)
    return None


def find_call(scope: ScopeState, run_id: str, call_id: str) -> TrackedCall | None:
    run = scope.runs.get(run_id)
    return run.calls.get(run.aliases.get(call_id, call_id)) if run else None


def _unreadable(why: Message) -> Inspection:
    return Inspection(None, [PayloadFinding("unreadable", detail=why.encoded())], is_dropped=True)


def _faulty(kind: str) -> Inspection:
    return Inspection(None, [PayloadFinding("fault", kind)], is_dropped=True)
