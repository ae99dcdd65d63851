"""Runs in the peers' own environment. For each line "NAME COUNT" on standard input it prints one round's timings."""

import json
import sys
from functools import cache

from agentmesh.governance import PolicyEngine
from ccs_verifier import Command, Verifier, generate_ed25519_key
from ccs_verifier.builtin_rules import CredentialLeakRule, RCERule, RugPullRule, SSRFRule, ToolPoisoningRule

from benchmarks.harness import timings
from benchmarks.workload import calls


def five_rules():
    return [SSRFRule(), RCERule(), CredentialLeakRule(), ToolPoisoningRule(), RugPullRule()]


def commands(count, seed):
    return [Command(agent_id="bot", tool="pay", params=args) for args in calls(count, seed=seed)]


def ccs_rules(count, seed):
    rules = five_rules()

    def allows(command):
        return all(rule.evaluate(command).verdict.value == "allow" for rule in rules)

    assert allows(commands(1, seed)[0])
    assert not allows(Command(agent_id="bot", tool="pay", params={"url": "http://127.0.0.1/admin"}))
    return timings(lambda command: [rule.evaluate(command) for rule in rules], commands(count, seed))


def ccs_receipt(count, seed):
    """A new verifier each round, because an old one slows down as its audit list grows."""
    verifier = Verifier(five_rules(), mode="in-process", l1_signing_key=generate_ed25519_key())
    assert verifier.verify(commands(1, seed)[0]).l1_receipt
    return timings(verifier.verify, commands(count, seed))


@cache
def agt_engine(size):
    tools = [*((f"tool{n}", n + 2) for n in range(size - 1)), ("pay", 201)]
    rules = "".join(
        f"- {{name: r-{tool}, condition: \"action.type == '{tool}' and args.amount < {most}\", action: allow}}\n"
        for tool, most in tools
    )
    engine = PolicyEngine()
    engine.load_yaml(
        f"apiVersion: governance.toolkit/v1\nname: b\nagents: ['*']\ndefault_action: deny\nrules:\n{rules}"
    )
    return engine


def agt(size, count, seed):
    engine = agt_engine(size)

    def allows(args):
        return engine.evaluate("did:mesh:bot", {"action": {"type": "pay"}, "args": args}).allowed

    assert allows({"amount": 200})
    assert not allows({"amount": 201})
    return timings(allows, list(calls(count, seed=seed)))


if __name__ == "__main__":
    for line in sys.stdin:
        name, *numbers = line.split()
        work = {"ccs_rules": ccs_rules, "ccs_receipt": ccs_receipt, "agt": agt}[name]
        print(json.dumps(work(*map(int, numbers))), flush=True)
