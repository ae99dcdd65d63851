"""The incident desk, with lookups that go wrong. Each argument is the fault of one lookup, and later ones work.

python chaos_server.py fail                  # fails once
python chaos_server.py malformed timeout     # JSON that is cut off, then no answer
"""

import asyncio
import sys

import incident_server

FAULTS = ("fail", "malformed", "timeout")
planned = sys.argv[1:]


async def lookup_incident(incident_id: str) -> str:
    """Look an incident up."""
    fault, answer = planned.pop(0) if planned else "", incident_server.lookup_incident(incident_id)
    if fault == "fail":
        raise RuntimeError("the incident database is unavailable")
    if fault == "timeout":
        await asyncio.Event().wait()
    return answer[: len(answer) // 2] if fault == "malformed" else answer


if __name__ == "__main__":
    if not set(planned) <= set(FAULTS):
        sys.exit(f"each argument is one of: {', '.join(FAULTS)}")
    incident_server.serve(lookup_incident)
