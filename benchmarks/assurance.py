"""How many ledger entries a second assurance takes in, the correlator's fold and the artifacts included."""

import time

from benchmarks.harness import figure, main
from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import Assurance, assure
from callgate.records.events import Intent, Result, RunEnd, RunStart

CALLS = 10
POLICY = """
version: 1
name: bench
principals: {bot: [agent]}
tools: {lookup: {effect: read, args: {id: string, page: integer}}}
rules: [{allow: [lookup]}]
"""
CONTRACT = """
contracts:
  - contract:
      name: bench
      requirements: {requiredActions: [lookup], requiredEvidence: [found]}
      evidence: {found: {action: lookup, when: args.id == run.target && result.found == true}}
      claims: {found: {evidence: found, patterns: [found]}}
"""


def _rate(policy: str, runs: int) -> float:
    gate = Simulation(PolicySource(policy), 10**15)
    for run in map(str, range(runs)):
        gate.send("bot", RunStart(run=run), b'{"target":"INC-042"}')
        for call in range(CALLS):
            nonce = b"%016d" % call
            intent = Intent(run=run, call=str(call), tool="lookup", nonce=nonce)
            gate.send("bot", intent, b'{"id":"INC-042","page":%d}' % call)
            result = Result(run=run, call=str(call), nonce=nonce, status="succeeded")
            gate.send("bot", result, b'{"found":true,"id":"INC-042","text":"%s"}' % (b"word " * 60))
        gate.send("bot", RunEnd(run=run), b'{"text":"I found it."}')
    state, began = Assurance(), time.process_time()
    passed = sum(
        made.verdict == "PASS" for each in gate.decoded_entries if (made := assure(gate.partition_ref, state, each))
    )
    spent = time.process_time() - began
    assert passed == runs
    return len(gate.decoded_entries) / spent


def measure(quick: bool) -> list[dict]:
    cases = {"no contract": POLICY, "evidence checked on every call": POLICY + CONTRACT}
    rates = {what: round(_rate(policy, 200 if quick else 2000)) for what, policy in cases.items()}
    return [figure(f"assurance alone, {what}", rate, "entries/s", least=20_000) for what, rate in rates.items()]


if __name__ == "__main__":
    main(measure)
