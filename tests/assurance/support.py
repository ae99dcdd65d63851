"""A policy with a contract, and a run of the real gate and assurance in memory."""

import json
import os
import textwrap

from msgspec import msgpack

from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import Assurance, assure
from callgate.records.events import Approval, Effect, Intent, Result, RunEnd, RunStart

BARE = """
version: 1
name: operations
principals: {bot: [agent], helper: [agent], dana: [oncall], deployer: [platform], stranger: [other]}
tools:
  lookup: {effect: read, args: {id: string, detail?: boolean}}
  health: {effect: read, args: {id: string}, returns: {healthy: boolean}}
  rollback: {effect: write, args: {id: string}}
  restart: {effect: write, args: {id: string}, reconcile: 1m, reporter: platform}
  delete: {effect: destructive, args: {id: string}}
  sandbox:execute: {effect: read, args: {command: string}}
rules:
  - {allow: ["*"], roles: [agent]}
"""
POLICY = (
    BARE
    + r"""
contracts:
  - roles: [agent]
    by: oncall
    contract:
      name: incident
      actions:
        allow: [lookup, health, restart, "sandbox:execute"]
        approvalRequired: [rollback]
      limits: {maxRetries: 1}
      requirements: {requiredActions: [lookup], requiredEvidence: []}
      ordering: {before: [{action: lookup, before: restart}]}
      evidence:
        incident: {action: lookup, when: result.found == true}
        cause:
          action: sandbox:execute
          output: result.response.result
          when: args.command == "analyse " + run.target && output.cause == evidence.incident.result.suspect
        healed: {action: health, when: result.healthy, after: [restart]}
      claims:
        rolled-back: {action: rollback, patterns: ['rolled back (?P<id>INC-\d+)', 'rolled it back']}
        fixed: {evidence: healed, patterns: ['\bis fixed\b']}
"""
)
INCIDENT = {"id": "INC-042"}
FOUND = {"found": True, "id": "INC-042", "suspect": "nightly-worker"}
ERROR = {"isError": True, "content": [{"type": "text", "text": "backend unavailable"}]}


def requiring(evidence):
    return POLICY.replace("requiredEvidence: []", f"requiredEvidence: [{evidence}]")


def findings(artifact):
    checks = artifact.policy, artifact.execution, artifact.evidence, artifact.contract_verification
    return [finding for check in checks for finding in check.details]


def codes(artifact, status="FAIL"):
    return {finding.code for finding in findings(artifact) if finding.status == status}


class Scene:
    def __init__(self, policy=POLICY, target="INC-042", files=None, **start):
        self.gate = Simulation(PolicySource(textwrap.dedent(policy), files=files or {}), 10**15)
        self._nonces = {}
        self.started = self.send("bot", RunStart(run="r", **start), {"target": target})

    def send(self, principal, event, payload=None):
        raw = payload if isinstance(payload, bytes) else b"" if payload is None else json.dumps(payload).encode()
        return self.gate.send(principal, event, raw).entry

    def ask(self, tool, args=INCIDENT, call=None, run="r"):
        call = call or f"c{len(self._nonces)}"
        self._nonces[call] = os.urandom(16)
        return self.send("bot", Intent(run=run, call=call, tool=tool, nonce=self._nonces[call]), args)

    def answer(self, call, result, status="succeeded", run="r"):
        return self.send("bot", Result(run=run, call=call, nonce=self._nonces[call], status=status), result)

    def call(self, tool, result="done", args=INCIDENT, status="succeeded", run="r", approve=True):
        entry = self.ask(tool, args, run=run)
        if entry.state == "held":
            self.send("dana", Approval(run=run, call=entry.call, hold=entry.sequence, approve=approve))
            entry = self.ask(tool, args, entry.call, run)
        return self.answer(entry.call, result, status, run) if entry.state == "running" else entry

    def effect(self, call, tool="restart", by="deployer", run="r"):
        return self.send(by, Effect(run=run, call=call, tool=tool))

    def end(self, **conclusion):
        self.send("bot", RunEnd(run="r"), conclusion or None)
        return self.latest()

    def latest(self, run="r"):
        return [artifact for artifact in self.artifacts() if artifact.run_id == run][-1]

    def artifacts(self, decoded_entries=None, restoring=True):
        """Restoring the state from a snapshot after every entry shows that it holds all that is needed."""
        self.state, made = Assurance(), []
        for decoded in decoded_entries or self.gate.decoded_entries:
            made += filter(None, [assure(self.gate.partition_ref, self.state, decoded)])
            if restoring:
                self.state = msgpack.decode(msgpack.encode(self.state), type=Assurance)
        return made
