"""A wrong clock lets nothing extra through afterwards, and all works again as soon as it is right."""

import random
import time

import pytest

from callgate.audit.export import export
from callgate.audit.replay import replay
from callgate.authoring.simulation import Simulation
from callgate.clock import wall_clock
from callgate.policy.rulings import PolicySource
from callgate.records import events
from callgate.records.exports import Selection
from callgate.records.times import DAY, HOUR, SECOND
from callgate.verify.verifier import verify
from callgate.worker import gate_service
from tests.support.expect import hold, refused, works
from tests.support.world import World, eventually

POLICY = """
version: 1
name: clock
principals: {bot: [agent], dana: [finance], office: [registry]}
facts: {blocked: {from: [registry]}}
tools:
  pay: {effect: write, args: {amount: integer}}
  ping: {effect: write, args: {}}
  send: {effect: write, args: {to: string}}
  quick: {effect: write, args: {}}
rules:
  - allow: [pay, ping, send, quick]
  - {approve: [quick], by: finance, within: 1s}
  - {deny: [send], when: 'seen("blocked", args.to)'}
limits:
  - {name: daily, tools: [pay], sum: args.amount, max: 100, window: 1d}
  - {name: pings, tools: [ping], max: 1, window: 1s}
"""


def steps(world):
    return [
        each.entry.time - each.event.previous
        for each in world.decoded_entries()
        if type(each.event) is events.ClockStep
    ]


def assert_time_passes(world, gate):
    with gate.run("bot") as run:
        works(world, run, "ping", {})
        refused(world, run, "ping", {}, "limit-exceeded")
        held = hold(world, run, "quick", {})
        time.sleep(1.1)
        works(world, run, "ping", {})
        assert [each.entry.state for each in world.decoded_entries() if each.entry.call == held.call] == [
            "held",
            "expired",
        ]


def test_one_process_with_a_clock_a_month_ahead(embedded, tmp_path):
    gate = embedded.connect(POLICY)
    gate.source("office").give("blocked", "mallory", ttl="2d")
    with gate.run("bot") as run:
        works(embedded, run, "pay", {"amount": 100})
    with embedded.connect(clock=lambda: wall_clock() + 30 * DAY).run("bot"):
        pass

    assert_time_passes(embedded, gate)
    with gate.run("bot") as run:
        refused(embedded, run, "pay", {"amount": 1}, "limit-exceeded")
        refused(embedded, run, "send", {"to": "mallory"}, "denied")
    assert [round(step / DAY) for step in steps(embedded)] == [-30]
    assert abs(embedded.decoded_entries()[-1].entry.time - wall_clock()) < 30 * SECOND

    report = replay(gate.connection)
    assert report.ok, report.difference
    assert list(report.decisions.skipped) == ["clock-step"]
    counts = export(gate.connection, tmp_path / "all", Selection(until=wall_clock() + HOUR, private=True))
    assert counts.hashed == 0  # the entries of the wrong month do not end the period
    with (tmp_path / "all").open("rb") as file:
        checked = verify(file, embedded.home.credentials().trust().root)
    assert checked.ok
    assert (checked.decisions.decided, checked.artifacts.same) == (report.decisions.decided, report.artifacts.same)


def test_a_process_with_a_clock_that_is_behind_moves_nothing(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        works(embedded, run, "pay", {"amount": 100})
    with embedded.connect(clock=lambda: wall_clock() - 30 * DAY).run("bot", id="slow") as run:
        refused(embedded, run, "pay", {"amount": 1}, "limit-exceeded")
    assert steps(embedded) == []


def test_a_step_of_every_clock_on_kafka(broker, tmp_path, monkeypatch, request):
    # The broker's clock cannot be moved from here, so the gate is told that it agrees.
    monkeypatch.setattr(gate_service, "MAX_SKEW", 10 * DAY)
    world, time_ns = World(tmp_path, broker), time.time_ns
    request.addfinalizer(world.close)
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        works(world, run, "pay", {"amount": 100})
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: time_ns() + 2 * DAY * 1000)
        with gate.run("bot") as run:
            works(world, run, "ping", {})
    eventually(lambda: steps(world))
    time.sleep(1)

    assert_time_passes(world, gate)
    with gate.run("bot") as run:
        refused(world, run, "pay", {"amount": 1}, "limit-exceeded")
        gate.admin.freeze()
        refused(world, run, "send", {"to": "ann"}, "frozen")
    assert replay(gate.connection).ok


class Desk(Simulation):
    def __init__(self, policy=POLICY):
        super().__init__(PolicySource(policy), 1_800_000_000 * SECOND)

    def pay(self, amount):
        run = f"r{self.state.size}"
        self.send("bot", events.RunStart(run=run))
        intent = events.Intent(run=run, call="c", tool="pay", nonce=b"n" * 16)
        return self.send("bot", intent, b'{"amount": %d}' % amount).entry.decision == "ALLOW"


@pytest.mark.parametrize("size", [2 * HOUR, 2 * DAY, 400 * DAY])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_clock_that_keeps_stepping_never_empties_a_limit_twice_or_holds_it_for_ever(size, direction):
    desk = Desk()
    assert desk.pay(60)
    desk.advance(direction * size)
    assert desk.pay(30)
    for _ in range(5):
        desk.advance(-direction * size)
        assert not desk.pay(11)
        desk.advance(direction * size)
        assert not desk.pay(71)
    desk.advance(-direction * size)
    for _ in range(20):
        desk.advance(HOUR)
        assert not desk.pay(11)
    for _ in range(7):
        desk.advance(HOUR)
        desk.pay(0)
    assert desk.pay(100)


@pytest.mark.parametrize("seed", range(20))
def test_a_process_that_is_ahead_and_keeps_coming_back_does_not_shorten_or_stretch_a_window(seed):
    desk, rng = Desk(), random.Random(seed)
    began = true = desk.now
    assert desk.pay(100)
    while (true := true + rng.randrange(2 * HOUR)) < began + DAY:
        is_ahead = rng.random() < 0.4
        desk.advance(true + 30 * DAY * is_ahead - desk.now)
        assert desk.pay(0) if is_ahead else not desk.pay(1)
    desk.advance(true - desk.now)
    assert desk.pay(100)


def test_what_began_under_the_wrong_clock_keeps_its_length():
    desk = Desk(POLICY.replace("within: 1s", "within: 1h"))
    desk.advance(30 * DAY)
    desk.send("bot", events.RunStart(run="r"))
    desk.send("bot", events.Intent(run="r", call="c", tool="quick"), b"{}")
    desk.advance(-30 * DAY)
    desk.advance(HOUR - SECOND)
    run = desk.state.scopes["default"].runs["r"]
    assert run.calls["c"].state == "held"
    desk.advance(SECOND)
    assert run.calls["c"].state == "expired"
    desk.advance(DAY)
    assert run.ended
