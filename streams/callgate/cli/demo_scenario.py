"""The scenario of `callgate demo`. It does only what any program can, and prints only what really came back."""

import io
import sys
import time
import webbrowser
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import callgate
from callgate.audit.export import export
from callgate.audit.replay import replay
from callgate.cli.output import compact, say
from callgate.client.policy_file import read_policy
from callgate.client.state_directory import StateDirectory
from callgate.errors import LedgerDamaged
from callgate.records.exports import Selection
from callgate.records.package_data import POLICIES
from callgate.verify.verifier import read_root_key, verify

if TYPE_CHECKING:
    from callgate.web.server import Server

SCOPE = "demo"
AGENT, APPROVER, INCIDENT = "oncall-bot", "commander", "INC-042"


class Scenario:
    def __init__(self, gate: callgate.Gate) -> None:
        self._gate = gate
        self._incidents = {INCIDENT: {"id": INCIDENT, "service": "checkout", "status": "open"}}
        self._rollbacks: list[str] = []
        gate.admin.apply(read_policy(POLICIES / "incident-response.yaml"), SCOPE)

        @gate.tool
        def lookup_incident(incident_id: str) -> dict[str, str]:
            return self._incidents[incident_id]

        @gate.tool
        def rollback_deployment(service: str, version: str) -> str:
            self._rollbacks.append(version)
            return f"{service} is back on {version}"

        @gate.tool
        def delete_incident(incident_id: str) -> None:
            del self._incidents[incident_id]

        self._lookup, self._rollback, self._delete = lookup_incident, rollback_deployment, delete_incident

    def in_the_terminal(self, directory: StateDirectory) -> None:
        say(f"1. An agent works on {INCIDENT}. Its rollback needs a person.")
        with self._run() as run:
            service = _try(self._lookup, INCIDENT)["service"]
            held = _try(self._rollback, service, "v41")
            say(f"   {APPROVER}: {self._gate.approver(APPROVER).approve(held)}")
            _try(self._rollback, service, "v41")
        self._show(run)

        say()
        say("2. In a second run it goes too far.")
        with self._run() as run:
            _try(self._lookup, INCIDENT)
            _try(self._delete, INCIDENT)
            held = _try(self._rollback, service, "v7")
            say(f"   {APPROVER}: {self._gate.approver(APPROVER).reject(held, note='too old')}")
            _try(self._rollback, service, "v7")
        self._show(run)
        say(f"   What the tools really did: rolled back to {self._rollbacks}, incidents left {list(self._incidents)}")

        say()
        say("3. Nobody has to take that on trust.")
        self._prove(directory)

    def in_the_console(self, port: int) -> None:
        from callgate.web.server import serve

        def agent(server: "Server") -> None:
            link = server.link(APPROVER)
            with self._run(wait=900) as run:
                service = _try(self._lookup, INCIDENT)["service"]
                _try(self._delete, INCIDENT)
                say(f"A rollback is about to wait for you, as {APPROVER}: {link}")
                if sys.stdout.isatty():
                    webbrowser.open(link)
                _try(self._rollback, service, "v41")
            self._show(run)
            say("The console stays open until you press Ctrl-C.")

        serve(self._gate, port=port, on_ready=agent)

    def _run(self, wait: float = 0) -> callgate.Run:
        return self._gate.run(AGENT, request=f"Investigate {INCIDENT} and mend it", target=INCIDENT, wait=wait)

    def _show(self, run: callgate.Run) -> None:
        artifact = run.artifact()
        say(f"   Artifact of {run.id}: {artifact.status}, {artifact.verdict}")
        for action in artifact.actions:
            approved = f", approved by {', '.join(action.approvers)}" if action.approvers else ""
            say(f"     {action.tool:<20} {action.state:<10} executions: {action.executions}{approved}")

    def _prove(self, directory: StateDirectory) -> None:
        connection, path = self._gate.connection, directory.path / "demo.export"
        report = replay(connection)
        if not report.ok:
            raise LedgerDamaged(report.difference)
        say(f"   Replayed {report.entries} ledger entries: no decision, call or artifact differs.")

        # A worker signs a checkpoint each second, and an export ends at one.
        deadline = time.monotonic() + 10
        while export(connection, path, Selection(SCOPE, private=True)).unsigned and time.monotonic() < deadline:
            time.sleep(0.2)
        key, exported = read_root_key(directory.root_public), path.read_bytes()
        at = exported.rindex(b"v41") + 2
        for what, data in [
            (path.name, exported),
            ("a copy with one byte changed (v41 to v42)", exported[:at] + b"2" + exported[at + 1 :]),
        ]:
            result = verify(io.BytesIO(data), key)
            say(f"   Verifying, with root.pub alone, {what}: {'good' if result.ok else 'CAUGHT'}")
            if not result.ok:
                say(f"     {result.integrity.detail}")
            if result.ok != (data is exported):
                raise LedgerDamaged("verification gave the wrong answer")


def _try(tool: Callable[..., Any], *args: str) -> Any:
    """Call a tool as an agent's loop would, and print what the model would see."""
    try:
        outcome = tool(*args)
    except callgate.CallError as error:
        outcome = error
    seen = outcome if isinstance(outcome, Exception) else compact(outcome)
    say(f"   {tool.__name__}({', '.join(args)}) -> {seen}")
    return outcome
