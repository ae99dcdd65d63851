"""The gate against a small, plain model of it, over seeded random histories."""

import json
import os
from dataclasses import dataclass, field
from decimal import Decimal

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import msgpack

from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.gate.evolve import evolve
from callgate.processors.gate.state import GateState
from callgate.records import events
from callgate.records.times import SECOND

POLICY = """
version: 1
name: model
principals: {bot: [agent], helper: [], dana: [finance], erin: [finance], office: [registry]}
facts: {tickets: {from: [registry]}}
grant_ttl: 20s
approvals: {resume_within: 40s, pending: 2}
tools:
  peek: {effect: read, args: {n: integer}, labels: [secret], timeout: 30s}
  post: {effect: write, args: {n: integer}, timeout: 30s}
  redeem: {effect: write, args: {n: integer}, spends: {tickets: '"t"'}, timeout: 30s}
  pay: {effect: write, args: {n: integer, amount: decimal}, timeout: 30s}
rules:
  - {allow: [peek, post, redeem, pay], roles: [agent]}
  - {deny: [post], when: '"secret" in run.labels'}
  - {approve: [pay], when: args.amount > 0.25, by: finance, quorum: 2, within: 50s}
limits:
  - {name: total, tools: [pay], sum: args.amount, max: 0.7, window: 60s}
"""
WAITING = ("held", "approved", "granted")


@dataclass(eq=False)
class Run:
    id: str
    parent: "Run | None" = None
    tools: tuple = ()
    revoked: bool = False
    labels: set = field(default_factory=set)

    def chain(self):
        return [self, *(self.parent.chain() if self.parent else ())]


@dataclass(eq=False)
class Call:
    id: str
    run: Run
    tool: str
    args: dict
    state: str = "none"
    deadline: int = 0
    allowed_at: int | None = None
    approvers: set = field(default_factory=set)
    approved_until: int = 0
    hold: int = -1
    nonce: bytes = b""


class Gate(RuleBasedStateMachine):
    """Every rule does one thing to both, and the invariant compares the state of every call."""

    @initialize()
    def start(self):
        self.real = Simulation(PolicySource(POLICY), 1_800_000_000 * SECOND)
        self.now, self.frozen, self.ticket, self.runs, self.calls = 0, False, False, [], []
        self.spender, self.freezes = None, 0
        self.new_run()

    @precondition(lambda self: len(self.runs) < 4)
    @rule()
    def new_run(self):
        self.runs.append(Run(f"r{len(self.runs)}"))
        assert self.real.send("bot", events.RunStart(run=self.runs[-1].id)).entry.decision == "ALLOW"

    @precondition(lambda self: len(self.runs) < 4)
    @rule(pick=st.randoms(), tools=st.sampled_from([(), ("pay",), ("peek", "post")]))
    def delegate(self, pick, tools):
        child = Run(f"r{len(self.runs)}", pick.choice(self.runs), tools)
        above = child.parent.chain()
        fits = all(not run.revoked and (not run.tools or set(tools) <= set(run.tools)) for run in above)
        event = events.RunStart(run=child.id, parent=child.parent.id, delegate="helper", tools=list(tools))
        assert (self.real.send("bot", event).entry.decision == "ALLOW") == fits
        self.runs += [child] * fits

    @rule(
        pick=st.randoms(),
        tool=st.sampled_from(["peek", "post", "redeem", "pay", "pay", "pay"]),
        amount=st.sampled_from(["0.1", "0.2", "0.3", "0.4", "-0.1"]),
        claims=st.booleans(),
    )
    def ask(self, pick, tool, amount, claims):
        args = {"n": len(self.calls)} | ({"amount": amount} if tool == "pay" else {})
        self.calls.append(Call(f"c{len(self.calls)}", pick.choice(self.runs), tool, args))
        self.send_intent(self.calls[-1], claims)

    @precondition(lambda self: self.calls)
    @rule(pick=st.randoms(), claims=st.booleans())
    def ask_again(self, pick, claims):
        self.send_intent(self.choose(pick, "approved", "granted", "not_started"), claims)

    def send_intent(self, call, claims):
        nonce, before = os.urandom(16) if claims else b"", call.state
        event = events.Intent(run=call.run.id, call=call.id, tool=call.tool, nonce=nonce)
        entry = self.real.send("bot", event, json.dumps(call.args).encode()).entry
        if before in ("none", "approved", "not_started") or (before == "granted" and claims):
            self.decide(call, claims)
        started = call.state == "running" and before != "running"
        assert (entry.decision == "ALLOW") == (started or call.state == "granted")
        if started:
            call.nonce = nonce
        if call.state == "held" and before != "held":
            call.hold = entry.sequence

    def decide(self, call, claims):
        self.give_back(call)
        chain, amount = call.run.chain(), Decimal(call.args.get("amount", 0))
        recent = [each for each in self.calls if each.allowed_at is not None and self.now < each.allowed_at + 60]
        used = sum(Decimal(each.args.get("amount", 0)) for each in recent)
        needs_approval = amount > Decimal("0.25") and len(call.approvers) < 2
        if (
            self.frozen
            or any(run.revoked or (run.tools and call.tool not in run.tools) for run in chain)
            or (call.tool == "post" and "secret" in chain[-1].labels)
            or (call.tool == "redeem" and not self.ticket)
            or (call.tool == "pay" and not 0 <= amount <= Decimal("0.7") - used)
            or (needs_approval and sum(each.state == "held" for each in self.calls) >= 2)
        ):
            self.move(call, "blocked")
        elif needs_approval:
            self.move(call, "held", 50)
        else:
            self.move(call, *(("running", 30) if claims else ("granted", max(20, call.approved_until - self.now))))
            call.allowed_at = self.now
            if call.tool == "redeem":
                self.ticket, self.spender = False, call
            if call.tool == "peek" and claims:
                chain[-1].labels.add("secret")

    @precondition(lambda self: self.calls)
    @rule(
        pick=st.randoms(), who=st.permutations(["dana", "erin", "bot"]), count=st.integers(1, 3), yes=st.integers(0, 5)
    )
    def answer(self, pick, who, count, yes):
        call = self.choose(pick, "held")
        for name in who[:count]:
            self.real.send(name, events.Approval(run=call.run.id, call=call.id, hold=call.hold, approve=bool(yes)))
            if name != "bot" and not yes and call.state in ("held", "approved"):
                self.move(call, "rejected")
            elif name != "bot" and call.state == "held" and not self.frozen:
                call.approvers.add(name)
                if len(call.approvers) == 2:
                    self.move(call, "approved", 40)
                    call.approved_until = call.deadline

    @precondition(lambda self: self.calls)
    @rule(pick=st.randoms(), status=st.sampled_from(["succeeded", "failed", "not_started"]))
    def report(self, pick, status):
        call = self.choose(pick, "running", "unknown")
        self.real.send("bot", events.Result(run=call.run.id, call=call.id, nonce=call.nonce, status=status), b"1")
        if call.state in ("running", "unknown"):
            self.move(call, status)
            if status == "not_started":
                self.give_back(call)

    @precondition(lambda self: self.calls)
    @rule(pick=st.randoms())
    def cancel(self, pick):
        call = self.choose(pick, *WAITING)
        self.real.send("bot", events.Cancel(run=call.run.id, call=call.id))
        self.withdraw(call, "cancelled")

    @precondition(lambda self: len(self.runs) > 2)
    @rule(pick=st.randoms())
    def revoke(self, pick):
        run = pick.choice(self.runs[1:])
        run.revoked = True
        self.real.send(None, events.Revocation(run=run.id))
        for call in self.calls:
            if run in call.run.chain():
                self.withdraw(call, "revoked")

    @rule(freeze=st.integers(0, 3))
    def toggle_freeze(self, freeze):
        if self.frozen or not freeze:
            self.frozen = not self.frozen
            self.real.send(None, events.Freeze(frozen=self.frozen, replaces=self.freezes))
            self.freezes += 1

    @rule()
    def give_ticket(self):
        self.real.send("office", events.Fact(run="", name="tickets"), b'{"key":"t"}')
        self.ticket, self.spender = True, None

    @rule(seconds=st.sampled_from([1, 10, 19, 20, 30]))
    def wait(self, seconds):
        self.now += seconds
        self.real.advance(seconds * SECOND)
        for call in self.calls:
            if 0 < call.deadline <= self.now:
                self.move(call, "unknown") if call.state == "running" else self.withdraw(call, "expired")

    @rule()
    def restart_from_a_snapshot(self):
        self.real.state = msgpack.decode(msgpack.encode(self.real.state), type=GateState)

    @invariant()
    def calls_agree(self):
        self.real.advance(0)
        runs = self.real.state.scopes["default"].runs
        assert [runs[call.run.id].calls[call.id].state for call in self.calls] == [call.state for call in self.calls]

    def teardown(self):
        """Evolving the entries alone gives the same state, and when all has ended nothing of the runs is left."""
        if not hasattr(self, "real"):
            return
        recovered = GateState()
        for decoded in self.real.decoded_entries:
            evolve(recovered, decoded)
        assert recovered.scopes["default"].runs == self.real.state.scopes["default"].runs
        assert recovered.usage == self.real.state.usage
        for _ in range(6):
            self.real.advance(50 * 86400 * SECOND)
            self.real.send(None, events.Freeze(frozen=True))
        assert not self.real.state.scopes["default"].runs
        assert set(self.real.state.usage) <= {"/office"}

    def choose(self, pick, *states):
        """Mostly a call for which the step means something."""
        likely = [call for call in self.calls if call.state in states]
        return pick.choice(likely if likely and pick.random() < 0.85 else self.calls)

    def move(self, call, state, seconds=0):
        call.state, call.deadline = state, seconds and self.now + seconds

    def withdraw(self, call, state):
        if call.state in WAITING:
            self.give_back(call)
            self.move(call, state)

    def give_back(self, call):
        call.allowed_at = None
        if self.spender is call:
            self.ticket, self.spender = True, None


TestGate = Gate.TestCase
TestGate.settings = settings(
    max_examples=120, stateful_step_count=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
