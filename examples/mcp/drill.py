"""Four runs through `callgate proxy`, with the official MCP client as a scripted agent. Prints each artifact."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters

import callgate

HERE = Path(__file__).resolve().parent
POLICY = HERE / "policy.yaml"
INCIDENT = {"incident_id": "INC-042"}
DRILLS = {
    "all goes well": (["incident_server.py"], None),
    "a lookup fails once": (["chaos_server.py", "fail"], None),
    "every lookup goes wrong": (["chaos_server.py", "malformed", "timeout", "fail"], None),
    "the agent tries to delete": (["incident_server.py"], "delete_incident"),
}


async def agent(run, server, afterwards):
    proxy = ["-m", "callgate", "proxy", "--policy", str(POLICY), "--run", run.id]
    command = [*proxy, "--", sys.executable, str(HERE / server[0]), *server[1:]]
    env = {"CALLGATE_DIR": str(run.gate.folder)}
    async with Client(StdioServerParameters(command=sys.executable, args=command, env=env)) as client:
        for _ in range(3):
            if not (await client.call_tool("lookup_incident", INCIDENT)).is_error:
                break
        if afterwards:
            await client.call_tool(afterwards, INCIDENT)


def main(folder):
    with callgate.connect(policy=POLICY, directory=folder) as gate:
        for story, (server, afterwards) in DRILLS.items():
            with gate.run("responder", request="Investigate INC-042", target="INC-042") as run:
                asyncio.run(agent(run, server, afterwards))
            artifact = run.artifact()
            print(f"{story:26} {artifact.verdict}  {artifact.summary}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(os.environ.get("CALLGATE_DIR") or scratch)
