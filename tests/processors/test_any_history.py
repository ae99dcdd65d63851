"""Whatever is sent, by whomever and in whatever order, the processors go on, agree after a restart, and let go."""

import json
import random
from collections import Counter

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from callgate.authoring.simulation import SCOPE, Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.assurance.processor import Assurance, assure
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.runs import executing
from callgate.processors.gate.state import GateState
from callgate.processors.gate.verdicts import answer
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.times import DAY, HOUR, SECOND
from callgate.records.verdicts import Grant

POLICY = """
version: 1
name: any
principals: {ann: [agent], bob: [agent], kim: [boss], lee: [boss], max: [runner], bank: [target]}
runs: {idle: 2h}
approvals: {pending: 3, resume_within: 1h}
facts: {tickets: {from: [target]}}
tools:
  look:
    effect: read
    args: {key: string, extra?: any}
    resource: '"doc/" + args.key'
    labels: [secret]
    records:
      tickets: {key: args.key, value: result, ttl: 1d}
      shared: {key: args.key, value: result, scope: scope, ttl: 1d}
  pay: {effect: write, args: {key: string, extra?: any}, cost: 1, reconcile: 1m, reporter: target}
  redeem: {effect: write, args: {key: string, extra?: any}, spends: {tickets: args.key}, executor: runner}
  release: {effect: write, args: {key: string, extra?: any}, clears: [secret], timeout: 10s}
rules:
  - allow: [look, pay, redeem, release]
  - {approve: [release], by: boss, within: 1h}
  - {approve: [pay], by: boss, quorum: 2, within: 10m, when: 'seen("shared", args.key)'}
limits:
  - {name: spending, tools: [pay], per: args.key, sum: cost, max: 5, window: 1h}
contracts:
  - roles: [agent]
    contract: {name: job, requirements: {requiredActions: [look]}}
"""
POLICIES = [POLICY, POLICY.partition("contracts:")[0], POLICY.replace("quorum: 2", "quorum: 1"), "version: [", "\ud83d"]
PEOPLE = ["ann", "bob", "kim", "lee", "max", "bank", "nobody", None]
TOOLS = ["look", "pay", "redeem", "release"]
NAMES = ["", "x", "\0", "é" * 300, "a/b", "run-" + "0" * 24]
NUMBERS = [0, -1, 1, HOUR, 2**63 - 1, -(2**63)]
TOKEN = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xYz1C2"
VALUES = [
    *(None, True, 0, -0.0, 1e308, 10**400, "", "\0", '{"cut', TOKEN, [], [[1], {}], {TOKEN: 1, TOKEN[:-1] + "3": 2}),
    *({"lost": True}, {"error": "no"}, {"note": 5}, {"request": TOKEN}, {"key": "a"}, {"key": "b", "value": 10**30}),
    *({"request": "postgres://app:request@db.example/x"}, {"target": "\ud83d"}, {"note": "\udc00"}, "[masked]"),
    *({"claims": 1, "text": []}, {"claims": [None, {"action": "pay", "args": {"key": 10**30}, "target": []}]}),
]
PAYLOADS = [*(json.dumps(value).encode() for value in VALUES), b"", b"{", b"\xff", b'{"a":1,"a":2}', b"[" * 99]


class History:
    """Each field is mostly one that makes sense in the gate's present state, so that calls get far."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.gate = Simulation(PolicySource(POLICY), 1_800_000_000 * SECOND)
        self.asked = {}

    def pick(self, usual, odd, chance=0.05):
        return self.random.choice(odd) if self.random.random() < chance else usual

    def step(self):
        choice, pick, state = self.random.choice, self.pick, self.gate.state
        self.gate.advance(pick(1000, [20 * SECOND, 400 * SECOND, 400 * SECOND, 3 * HOUR, 31 * DAY], 0.04))
        self.gate.advance(pick(0, [-20 * SECOND, -HOUR, -31 * DAY], 0.01))
        scope = state.scopes.get(SCOPE)
        known = choice(list(scope.runs.values())) if scope and scope.runs else None
        run, actor = (pick(known.id, NAMES), known.actor) if known else ("none", "ann")
        ids = known and (pick(sorted(known.unsettled), [[]], 0.2) or list(known.calls))
        call_id = choice(ids) if ids else "none"
        call = known.calls.get(call_id) if known else None
        on = {"run": run, "call": pick(call_id, NAMES)}
        tool, args = self.asked.get((run, call_id), ("look", b"{}"))
        fresh, nonce = f"n{state.size}", pick(self.random.randbytes(16), [b"", b"short", b"n" * 16])
        anything = choice(PAYLOADS)

        def start():
            event = events.RunStart(run=pick(fresh, [run, *NAMES]), ttl=pick(0, NUMBERS), purpose=pick("", NAMES))
            event.tools, event.resources = pick([], [["look"], NAMES]), pick([], [["doc/*"], NAMES])
            if self.random.random() < 0.4:
                event.parent, event.delegate = run, choice(["ann", "bob", "kim"])
            else:
                event.on_behalf_of = pick("", ["kim"], 0.3)
            return actor, event, pick(b"", PAYLOADS, 0.2)

        def ask():
            event = events.Intent(run=run, call=fresh, tool=pick(choice(TOOLS), NAMES), oversize=pick(0, NUMBERS))
            event.nonce = pick(nonce, [b""], 0.3)
            payload = json.dumps({"key": choice("ab"), "extra": pick(1, VALUES, 0.3)}).encode()
            self.asked[run, fresh] = event.tool, payload
            return actor, event, payload

        def report():
            status = choice(["succeeded", "succeeded", "failed", "not_started", "unknown"])
            event = events.Result(**on, nonce=pick(call.nonce if call else nonce, [nonce]), status=status)
            event.cost, event.oversize = pick("", ["0.5", "9" * 18, "-1", "NaN"], 0.3), pick(0, NUMBERS)
            return (call and call.executor) or actor, event, pick(b'"done"', PAYLOADS, 0.5)

        def vote():
            event = events.Approval(**on, hold=pick(call.hold if call else -1, NUMBERS), approve=pick(True, [False]))
            return choice(["kim", "lee"]), event, pick(b"", PAYLOADS, 0.3)

        def apply():
            event = events.PolicyChange(replaces=len(scope.policies) if scope else 0)
            return None, event, json.dumps({"text": choice(POLICIES)}).encode()

        def freeze():
            event = events.Freeze(tool="pay", frozen=pick(False, [True], 0.3), replaces=scope.freezes if scope else 0)
            return None, event, b""

        moves = [
            (5, start),
            (20, ask),
            (20, report),
            (12, vote),
            (8, lambda: (actor, events.Intent(run=run, call=choice([call_id, fresh]), tool=tool, nonce=nonce), args)),
            (8, lambda: (choice([actor, "max"]), events.Execution(**on, tool=tool, nonce=nonce), args)),
            (3, lambda: (actor, events.RunEnd(run=run), choice([b"", anything]))),
            (2, lambda: (actor, events.Cancel(**on), b"")),
            (2, lambda: (None, events.Resolution(**on, outcome=choice(["succeeded", "failed"])), anything)),
            (5, lambda: ("bank", events.Effect(**on, tool=pick(tool, NAMES)), anything)),
            (3, lambda: ("bank", events.Fact(run=choice([run, ""]), name="tickets", ttl=HOUR), b'{"key":"a"}')),
            (1, lambda: ("kim", events.Delegation(delegate=actor, ttl=pick(HOUR, NUMBERS)), b"")),
            (1, lambda: (None, events.Revocation(run=choice([run, ""]), user="kim", delegate=actor), b"")),
            (2, lambda: (None, events.Erasure(run=choice([(run, ""), *self.asked])[0]), b"")),
            (1, lambda: (None, events.KeyChange(key=self.random.randbytes(choice([0, 32])), revoked=True), b"")),
            (0.3, apply),
            (1, freeze),
        ]
        who, event, payload = self.random.choices([move for _, move in moves], [weight for weight, _ in moves])[0]()
        self.gate.send(pick(who, PEOPLE), event, pick(payload, PAYLOADS))


def restored(state):
    return msgpack.decode(msgpack.encode(state), type=type(state))


def essence(state):
    """Without what the gate tidies whenever it happens to look."""
    state = restored(state)
    for scope in state.scopes.values():
        for meter in scope.meters.values():
            meter.slide(state.time, state.may_return)
            meter.forget_lapsed(state.may_return)
        scope.meters = {name: meter for name, meter in scope.meters.items() if meter.charges or meter.lapsed}
    return state


def assert_nothing_waits_in_vain(state):
    earliest = {timer[1:]: timer[0] for timer in sorted(state.timers.heap, reverse=True)}
    for name, scope in state.scopes.items():
        for run in scope.runs.values():
            assert earliest[name, run.id, ""] <= run.deadline
            assert run.executing == (executing(run) if run.ending else set())
            for call_id, call in run.calls.items():
                assert not call.deadline or earliest[name, run.id, call_id] <= call.deadline


@pytest.mark.parametrize("seed", range(6))
def test_any_history(seed):
    history = History(seed)
    gate, recovered, steady, restarted, grants = history.gate, GateState(), Assurance(), Assurance(), Counter()

    ledger = []

    def follow():
        for decoded in gate.decoded_entries:
            entry = decoded.entry
            assert entry.code != "internal-error", decoded
            assert not decoded.private or TOKEN.encode() not in encode(decoded.private)
            evolve(recovered, decoded)
            artifacts = [assure(gate.partition_ref, each, decoded) for each in (steady, restarted)]
            assert artifacts[0] == artifacts[1]
            if isinstance(answer(b"", 0, decoded), Grant):
                grants[decoded.run, entry.call] += 1
                assert grants[decoded.run, entry.call] == 1
            elif entry.state == "not_started":
                grants[decoded.run, entry.call] = 0
            elif entry.change("forget"):
                for key in [key for key in grants if key[0] == decoded.run]:
                    del grants[key]
        ledger.extend(gate.decoded_entries)
        gate.decoded_entries.clear()

    for number in range(600):
        gate.state.timers.stale += history.pick(0, [10_000], 0.1)  # as in a busy gate, which tidies its timers often
        history.step()
        follow()
        assert_nothing_waits_in_vain(gate.state)
        if number % 100 == 99:
            assert essence(gate.state) == essence(recovered)
            assert restored(gate.state) == gate.state
            gate.state, restarted = restored(gate.state), restored(restarted)

    for _ in range(20):
        gate.advance(100 * DAY)
    gate.send(None, events.Freeze(frozen=True))
    gate.advance(200 * DAY)  # what one step of the clock expires is kept for a while, in case the step was wrong
    gate.send(None, events.Freeze(frozen=True))
    follow()
    scope = gate.state.scopes[SCOPE]
    assert not (scope.runs or scope.held or scope.meters or scope.facts or scope.used_run_ids)
    assert not (gate.state.timers.heap or gate.state.usage)
    assert not (steady.runs or steady.calls.runs or steady.calls.waiting)

    # A processor that starts from the beginning finds the values of erased runs gone.
    erased = {
        p.run: p.entry.sequence for p in ledger if type(p.event) is events.Erasure and p.entry.decision == "ALLOW"
    }
    late, numbering = GateState(), Assurance()
    for decoded in ledger:
        seen = replace(decoded, private=None) if decoded.entry.sequence < erased.get(decoded.run, 0) else decoded
        evolve(late, seen)
        assure(gate.partition_ref, numbering, seen)
    assert essence(late) == essence(gate.state)
    assert numbering.count == steady.count
