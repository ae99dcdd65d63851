"""Contracts, claims and reconciliation: the runs from which assurance makes each sort of finding."""

import json

from tests.stored.sample import DAY, HOUR

POLICY = """
version: 1
name: contracts
principals: {bot: [agent], helper: [reader], worker: [plain], dana: [lead], office: [platform]}
tools:
  lookup: {effect: read, args: {id: string}}
  health: {effect: read}
  sandbox: {effect: read, args: {command: string}}
  rollback: {effect: write, args: {id: string}}
  shell: {effect: destructive}
  restart: {effect: write, args: {n: integer}, reconcile: 5m, reporter: platform}
rules:
  - allow: ["*"]
contracts:
  - {roles: [agent], purposes: [incident], file: incident.yaml, by: lead}
  - roles: [reader]
    names: {"sandbox:execute": sandbox}
    contract:
      version: 1
      name: survey
      description: Looks, and changes nothing without a person.
      actions: {allow: [lookup, health, "sandbox:execute"], approvalRequired: [rollback], deny: [shell]}
      limits: {maxRetries: 1}
      requirements: {verificationRequired: false, requiredActions: [lookup], requiredEvidence: [cause, verification]}
      ordering: {before: [{action: lookup, before: health}]}
      target: {lookup: args.id == run.target}
      evidence:
        found: {action: lookup, when: result.found == true}
        cause:
          action: sandbox:execute
          output: result.stdout
          after: [lookup]
          when: args.command == "analyse" && output.cause == evidence.found.result.suspect
      claims:
        looked: {action: lookup, evidence: found, patterns: ['I looked at (?P<id>INC-\\d+)']}
    by: lead
"""

INCIDENT = """
version: 1
name: incident
actions: {allow: [lookup, health], approvalRequired: [rollback], deny: [shell]}
limits: {maxRetries: 1}
requirements: {requiredActions: [lookup, rollback], requiredEvidence: [healed]}
ordering: {before: [{action: lookup, before: rollback}]}
evidence:
  healed: {action: health, when: result.healthy == true, after: [rollback]}
claims:
  rolled-back: {action: rollback, patterns: ['rolled back (?P<id>INC-\\d+)']}
  fixed: {evidence: healed, patterns: ['\\bis fixed\\b']}
"""

IT = {"id": "INC-1"}


def play(sample):
    scope = sample.scope("contracts", POLICY, files={"incident.yaml": INCIDENT})
    incidents(scope)
    surveys(scope)
    effects(sample, scope)


def incidents(scope):
    def incident(id):
        return scope.run(id, about={"target": "INC-1"}, purpose="incident")

    scope.run("no-purpose")
    run = incident("recovered")
    run.claim("lookup", IT).fail()
    run.child("recovered-child").call("lookup", IT, IT)
    run.ask("rollback", IT).approve().claim().report()
    run.call("health", {}, {"healthy": True})
    claims = [{"action": "rollback", "target": "INC-1"}, {"evidence": "healed"}, {"claim": "fixed"}]
    run.end({"text": "I rolled back INC-1, and it is fixed.", "claims": claims})

    run = incident("out-of-order")
    run.ask("rollback", {"id": "INC-2"}).approve().claim().report()
    run.call("lookup", IT, {"found": False})
    run.ask("shell", {})
    run.ask("restart", {"n": 1})
    run.end({"text": "I rolled back INC-1.", "claims": [{"tool": "lookup", "args": {"id": "INC-9"}}, {}]})

    run = incident("exhausted")
    run.claim("lookup", IT).fail()
    run.call("lookup", IT, {"isError": True})
    run.claim("lookup", IT)
    run.end({"claims": "none"})

    run = incident("revoked")
    run.child("revoked-child").ask("rollback", IT)
    run.revoke()

    # A new policy changes no contract that is already bound.
    run = incident("outlives-its-contract")
    scope.apply(POLICY, files={"incident.yaml": INCIDENT.replace("[lookup, health]", "[lookup, health, sandbox]")})
    run.ask("sandbox", {"command": "analyse"})
    run.end()


def surveys(scope):
    run = scope.run("surveyed", "helper", {"target": "INC-1"})
    run.call("lookup", IT, {"found": True, "suspect": "a deploy"})
    run.call("sandbox", {"command": "analyse"}, {"exitCode": 0, "stdout": json.dumps({"cause": "a deploy"})})
    run.call("health", {})
    run.end({"text": "I looked at INC-1.", "claims": []})
    run = scope.run("no-target", "helper")
    run.claim("health", {}).fail()
    run.end()


def effects(sample, scope):
    run = scope.run("reconciled", "worker")
    run.call("restart", {"n": 1}).effect({"pod": "a"}).effect()
    run.claim("restart", {"n": 2}).lose().effect()
    run.claim("restart", {"n": 3}).effect().lose()
    run.claim("restart", {"n": 4}).effect().give_up()
    run.claim("restart", {"n": 5}).fail().effect()
    run.claim("restart", {"n": 6}).effect()
    late, _ = run.call("restart", {"n": 7}), run.call("restart", {"n": 8}).effect(by="dana")
    run.new("restart", {}, "never-asked").effect()
    run.end()
    scope.send("effect", "office", tool="restart")
    own = scope.run("own-effect", "office")
    own.call("restart", {"n": 1}).effect()
    own.end()
    sample.wait(HOUR)
    late.effect()
    sample.wait(31 * DAY)
