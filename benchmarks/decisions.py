"""Deciding in memory: beside CCS and Microsoft AGT, and as rules, facts and limit keys grow."""

import json
import os
import subprocess
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path

from benchmarks.harness import against, figure, main, percentile, timings
from benchmarks.workload import POLICY, calls, with_rules
from callgate.authoring.simulation import SCOPE, Simulation
from callgate.client.transport.envelope import Envelope, seal_envelopes
from callgate.clock import wall_clock
from callgate.ledger.writer import GateWriter
from callgate.log.protocol import Ack, Record, run_now
from callgate.policy.rulings import PolicySource
from callgate.policy.screening import screen_arguments
from callgate.processors.gate.admission import open_records
from callgate.processors.gate.decide import decide
from callgate.processors.gate.meter import Meter
from callgate.processors.gate.run_view import run_view_of
from callgate.processors.gate.state import TrackedFact
from callgate.proof import seals
from callgate.proof.keys import SecretKey
from callgate.records.events import Intent, KeyChange, RunStart
from callgate.records.payload import parse

ROOT = Path(__file__).parent.parent
STATEFUL = (
    POLICY.replace("args.amount <= 200", "'args.amount <= 200 && seen(\"customers\", args.customer)'")
    + "facts: {customers: {from: [agent]}}\n"
    + "limits: [{name: each, tools: [pay], per: args.customer, sum: args.amount, max: 100000, window: 30d}]\n"
)


class Nowhere:
    """A log that takes appends and does no I/O."""

    def __init__(self):
        self.ends = {}

    async def append(self, topic, partition, messages):
        self.ends[topic] = self.ends.get(topic, 0) + len(messages)
        return Ack(self.ends[topic] - 1, None)


class Bench:
    """A gate with one open run."""

    def __init__(self, policy):
        self.gate, self.signer = Simulation(PolicySource(policy), wall_clock()), seals.Signer(SecretKey())
        self.gate.send(None, KeyChange(scope=SCOPE, key=self.signer.key, principal="bot", kinds=["agent"]))
        self.gate.send("bot", RunStart(run="r"))
        self.scope = self.gate.state.scopes[SCOPE]
        self.writer = GateWriter(Nowhere(), self.gate.partition_ref, seals.Signer(SecretKey()))
        self.writer.state = self.gate.state

    def decisions(self, count, seed):
        """From the JSON bytes: strict parsing, the schema, the default checks, the rules."""
        policy = self.gate.policy
        view = run_view_of(self.gate.state, self.scope, [self.scope.runs["r"]], self.gate.now, policy)
        payloads = [json.dumps(args).encode() for args in calls(count, seed=seed)]

        def judge(payload):
            args = parse(payload)
            return policy.judge("pay", args, screen_arguments(policy, "pay", args).findings, view)

        assert not judge(payloads[0]).refusals
        for change in ({"amount": 201}, {"url": "http://127.0.0.1/admin"}):
            assert judge(json.dumps(json.loads(payloads[0]) | change).encode()).refusals
        return timings(judge, payloads)

    def records(self, count, seed, batch):
        """Intents that claim, sealed `batch` at a time, whose signatures this process has not seen yet."""
        events = (
            Intent(scope=SCOPE, run="r", call=os.urandom(12).hex(), tool="pay", nonce=os.urandom(16))
            for _ in range(count)
        )
        envelopes = [
            Envelope(self.signer, 0, e, json.dumps(a).encode())
            for e, a in zip(events, calls(count, seed=seed), strict=True)
        ]
        for start in range(0, count, batch):
            seal_envelopes(envelopes[start : start + batch], self.gate.partition_ref.trust.deployment, self.gate.now)
        seals._good.clear()
        return [Record(self.writer.next_offset + n, b"", each.value(), each.seal) for n, each in enumerate(envelopes)]

    def verdicts(self, count, seed):
        """Each alone: verify the intent, decide, encrypt, build and sign a block, sign the verdict."""

        def step(record):
            [answer] = run_now(self.writer.step([record], self.gate.now))
            assert answer.state == "running"

        return timings(step, self.records(count, seed, batch=1))

    def entries(self, count, seed):
        """The gate's whole decision, with its state, for a batching client."""

        def one(record):
            decoded = decide(self.gate.partition_ref, self.gate.state, 0, *open_records([record[2:]]), self.gate.now)
            assert decoded.entry.decision == "ALLOW"

        return timings(one, self.records(count, seed, batch=128))

    def fill(self, customers, facts=0, keys=0):
        """Straight into the state, which is what evolving that many entries would leave."""
        state, [meter] = self.gate.state, self.gate.policy.limits
        names = (*customers, *(f"other-{number}" for number in range(facts)))
        self.scope.facts["customers"] = {state.conceal(name): TrackedFact(b"true", 0, "", "") for name in names}
        self.scope.meters[meter] = Meter()
        for number in range(keys):
            self.scope.meters[meter].charge(number + 100, 2**62, state.conceal(f"c-{number}"), Decimal(1))
        return self


@contextmanager
def peers():
    python = ROOT / ".venv-peers" / "bin" / "python"
    if not python.exists():
        raise SystemExit("the peers are not installed: run `make bench`")
    command = [python, "-m", "benchmarks.peers.libraries"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(*words):
            print(*words, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def side_by_side(rounds, *sides):
    """The sides take turns, so that a noisy moment hits them alike. The first round only warms up."""
    samples = [[] for _ in sides]
    for seed in range(rounds + 1):
        for side, kept in zip(sides, samples, strict=True):
            kept += side(seed) * bool(seed)
    return samples


def measure(quick):
    rounds, count, rows = 2 if quick else 10, 2000, []
    with peers() as peer:
        bench = Bench(POLICY)
        ours, theirs = side_by_side(rounds, lambda s: bench.decisions(count, s), lambda s: peer("ccs_rules", count, s))
        what = "A decision with the default checks and one condition"
        rows.append(figure(f"{what}, p50", percentile(ours, 0.5), "µs", most=10))
        rows.append(figure(f"{what}, p99", percentile(ours, 0.99), "µs", most=25))
        rows.append(against(what, percentile(ours, 0.5), "µs", "CCS's five rules", percentile(theirs, 0.5), times=2.5))
        for size in (1, 10, 100, 1000):
            sized, few = Bench(with_rules(size)), max(count // size, 50)
            both = side_by_side(rounds, partial(sized.decisions, count), partial(peer, "agt", size, few))
            ours, theirs = (percentile(each, 0.5) for each in both)
            rows.append(
                against(f"A decision, rules in the policy: {size:,}", ours, "µs", "Microsoft AGT", theirs, times=2)
            )
        both = side_by_side(rounds, partial(bench.verdicts, 500), partial(peer, "ccs_receipt", 500))
        ours, theirs = (percentile(each, 0.5) for each in both)
        rows.append(
            against("A signed verdict with its entry, before I/O", ours, "µs", "a CCS receipt", theirs, times=2)
        )
    return rows + _growth(rounds, 10 if quick else 1)


def _growth(rounds, shrink):
    count = 500
    customers = [args["customer"] for seed in range(rounds + 1) for args in calls(count, seed=seed)]
    many_rules = STATEFUL.replace(POLICY.partition("rules:")[0] + "rules:\n", with_rules(1000).rpartition("  - ")[0])
    sides = {
        "one": Bench(STATEFUL).fill(customers, keys=1),
        "1,000 rules": Bench(many_rules).fill(customers, keys=1),
        f"{100_000 // shrink:,} more facts": Bench(STATEFUL).fill(customers, facts=100_000 // shrink, keys=1),
        f"{1_000_000 // shrink:,} limit keys": Bench(STATEFUL).fill(customers, keys=1_000_000 // shrink),
    }
    base, *grown = (
        percentile(s, 0.5) for s in side_by_side(rounds, *(partial(b.entries, count) for b in sides.values()))
    )
    return [
        against(f"The gate's whole decision with {name}", ours, "µs", "one rule and key", base, within=1.5)
        for name, ours in zip(list(sides)[1:], grown, strict=True)
    ]


if __name__ == "__main__":
    main(measure)
