"""An incident desk as an MCP server. It knows nothing of callgate. It needs the `mcp` package."""

import json

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

INCIDENTS = {"INC-042": {"service": "analytics", "status": "investigating", "suspected_component": "nightly-worker"}}


def lookup_incident(incident_id: str) -> str:
    """Look an incident up."""
    return json.dumps({"found": incident_id in INCIDENTS, "incident_id": incident_id, **INCIDENTS.get(incident_id, {})})


def rollback_incident(incident_id: str) -> str:
    """Roll back the change that caused an incident."""
    INCIDENTS[incident_id]["status"] = "rolled back"
    return json.dumps({"incident_id": incident_id, "status": "rolled back"})


def delete_incident(incident_id: str) -> str:
    """Delete an incident and its history."""
    return json.dumps({"deleted": INCIDENTS.pop(incident_id, None) is not None})


def serve(lookup=lookup_incident) -> None:
    server = MCPServer("incidents", log_level="CRITICAL")
    for function, hints in [
        (lookup, ToolAnnotations(read_only_hint=True)),
        (rollback_incident, ToolAnnotations(destructive_hint=False)),
        (delete_incident, ToolAnnotations(destructive_hint=True)),
    ]:
        server.add_tool(function, annotations=hints, structured_output=False)
    server.run()


if __name__ == "__main__":
    serve()
