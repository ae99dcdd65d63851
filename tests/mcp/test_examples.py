"""The example servers through the proxy, driven by the drill and by TrueForge's recorded requests."""

import json
import subprocess
import sys
from pathlib import Path

from tests.mcp.support import CALLGATE, WAITING, Lab, listening, response_in, said, states
from tests.support.data import outside
from tests.support.programs import package

package("mcp")

EXAMPLES = Path(__file__).parents[2] / "examples" / "mcp"


def test_the_drill_gives_the_four_kinds_of_artifact(embedded):
    done = subprocess.run([sys.executable, EXAMPLES / "drill.py"], env=embedded.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = ["COMPLETED", "RECOVERED", "EXHAUSTED", "BLOCKED"]
    assert [artifact.status for artifact in embedded.connect().artifacts()] == expected
    assert all(status in line for status, line in zip(expected, done.stdout.splitlines(), strict=True))
    assert [state for _, state in states(embedded)][3:6] == ["withheld", "unknown", "failed"]


def replay(client, requests):
    """The responses to the calls. Only the address, the token and the ids that the proxy gives differ."""
    sessions, newest, answers = {}, None, []
    for request in requests:
        headers = {name: text for name, text in request["headers"].items() if name not in ("host", "content-length")}
        if "mcp-session-id" in headers:
            headers["mcp-session-id"] = sessions.setdefault(headers["mcp-session-id"], newest)
        body = request.get("body")
        with client.http.stream(request["http"], client.url, headers=headers, json=body) as reply:
            assert reply.is_success
            newest = reply.headers.get("mcp-session-id", newest)
            if body and "id" in body:
                reply.read()
                response = response_in(reply)
                assert "result" in response
                if body["method"] == "tools/list":
                    assert [tool["name"] for tool in response["result"]["tools"]] == [
                        "lookup_incident",
                        "rollback_incident",
                    ]
                answers += [said(response)] if body["method"] == "tools/call" else []
    return answers


def test_trueforges_recorded_requests(embedded):
    recordings = sorted(outside("trueforge").glob("*.mcp-wire.json"))
    assert len(recordings) == 7
    with Lab(embedded, (EXAMPLES / "policy.yaml").read_text()) as lab:
        server = [sys.executable, EXAMPLES / "incident_server.py"]
        command = [*CALLGATE, "proxy", *lab.options, "--listen", "0", "--wait", "0s", "--", *server]
        url = lab.enter_context(listening(command, lab.folder, embedded.env))
        for recording in recordings:
            run, requests = recording.name.partition(".")[0], json.loads(recording.read_text())
            client = lab.client(f"{url}/{run}", "responder")
            answers = replay(client, requests)
            if run == "rollback-approved":
                assert answers.pop() == WAITING
                lab.approve("lead")
                assert "rolled back" in replay(client, requests[5:])[0]
            assert answers and all("nightly-worker" in answer for answer in answers)
            assert client.http.delete(f"{url.removesuffix('/mcp')}/runs/{run}").json() == {"ended": True}
        artifacts = {artifact.run_id: artifact for artifact in lab.gate.artifacts()}
    assert [artifact.status for artifact in artifacts.values()] == ["COMPLETED"] * 7
    assert sum(len(artifact.actions) for artifact in artifacts.values()) == 9
