"""Small recordings in other runtimes' formats."""

import json

from callgate.importers.assure import judge
from callgate.importers.formats import parse
from callgate.policy.contracts import load_contract

LOOKUP, ROLLBACK = "mcp:incident.lookup:lookup_incident", "mcp:incident.lookup:rollback_incident"
CONTRACT = f"""
version: 1
name: incident
actions: {{allow: ["{LOOKUP}"], approvalRequired: ["{ROLLBACK}"], deny: ["host:shell"]}}
limits: {{maxRetries: 1}}
requirements: {{verificationRequired: true, requiredActions: ["{LOOKUP}"], requiredEvidence: [verification]}}
ordering: {{before: [{{action: "{LOOKUP}", before: "{ROLLBACK}"}}]}}
"""
FOUND = '{"found": true, "incident_id": "INC-042"}'


def wrapped(tool="lookup_incident", incident="INC-042"):
    return "call_tool", {"mcp_server": "incident.lookup", "tool_name": tool, "input": {"incident_id": incident}}


def asks(message, **calls):
    """One model message whose calls stream in together, five characters at a time."""
    delta = {"type": "model.message.delta", "id": message, "thread_id": "main"}
    events, texts = [delta | {"type": "model.message"}], []
    for index, (call, (name, args, *info)) in enumerate(calls.items()):
        first = {"index": index, "id": call, "function": {"name": name, "arguments": ""}}
        events.append(delta | {"tool_calls": [first | {"tool_info": info[0] if info else {}}]})
        texts.append(json.dumps(args))
    for at in range(0, max(map(len, texts)), 5):
        pieces = [{"index": index, "function": {"arguments": text[at : at + 5]}} for index, text in enumerate(texts)]
        events.append(delta | {"tool_calls": pieces})
    return [*events, delta | {"finish_reason": "tool_calls"}]


def answers(call, content=FOUND):
    return {"type": "tool.response", "id": f"to-{call}", "thread_id": "main", "tool_call_id": call, "content": content}


def turn(*events, text="Done."):
    start = {"type": "turn.created", "id": "t", "turn_id": "turn-1", "input": []}
    done = {"type": "turn.done", "id": "d", "state": {"status": "done", "output": {"content": text}}}
    return "\n".join(json.dumps({"event": event}) for event in (start, *events, done)) + "\n"


def assured(text, contract=CONTRACT, target="INC-042"):
    (recording,) = parse(text)
    return judge(recording, load_contract(contract, "contract.yaml"), target).artifact
