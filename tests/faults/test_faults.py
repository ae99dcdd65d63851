"""Short seeded rounds, and the proof that the checker can fail. `python -m tests.faults` runs a long one."""

import random
import time

import pytest

from tests.faults.checker import History, check
from tests.faults.child import STARVE
from tests.faults.nemesis import EMBEDDED, ON_KAFKA, plan
from tests.faults.rounds import play
from tests.faults.stage import SMALL_CAST, Stage
from tests.support.cluster import LocalCluster, can_run
from tests.support.programs import missing

SEED = 1


@pytest.mark.timeout(400)
def test_every_kind_of_fault_on_three_brokers(tmp_path):
    if not can_run():
        missing("Java and Maven")
    with LocalCluster(3) as cluster:
        kinds = plan([kind._replace(seconds=(3, 4)) for kind in ON_KAFKA], len(ON_KAFKA), random.Random(SEED))
        history = play(Stage(tmp_path, SEED, cluster=cluster, cast=SMALL_CAST), kinds, gap=0.7)
    assert check(history) == {}
    assert len(history.notes["fault"]) == len(ON_KAFKA)


def test_every_kind_of_fault_embedded(tmp_path):
    kinds = plan(EMBEDDED, len(EMBEDDED), random.Random(SEED))
    history = play(Stage(tmp_path, SEED, cast=SMALL_CAST), kinds, gap=0.5)
    assert check(history) == {}
    assert "Unavailable" in [note["outcome"] for note in history.notes["outcome"]]


def until_noticed(stage, wanted, begin=lambda: None):
    """A race may not show at once, so the work goes on until the checker has found all that it should."""
    with stage:
        begin()
        deadline, found = time.monotonic() + 60, set()
        while not wanted <= found and time.monotonic() < deadline:
            for _ in range(10):
                stage.tick()
            found = set(check(History(list(stage.journal), stage.gate.connection)))
    return found


@pytest.mark.parametrize(
    ("safeguard", "wanted"),
    [
        ("first-claim", {"twice", "replay-differs"}),
        ("reservations", {"limit-passed", "fact-overspent"}),
        ("holds", {"unapproved"}),
        ("refusals", {"without-grant"}),
        ("honesty", {"false-refusal"}),
    ],
)
def test_the_checker_fails_without_a_safeguard(tmp_path, safeguard, wanted):
    stage = Stage(tmp_path, SEED, cast=("agent", "async-agent", "office"), without=[safeguard])
    assert until_noticed(stage, wanted) >= wanted


def test_the_checker_fails_if_a_tool_that_waited_is_not_decided_again(tmp_path):
    stage = Stage(tmp_path, SEED, cast=["agent"], without=["second-decision"])

    def begin():
        stage.agents[0].dials[STARVE] = 1

    assert "after-revocation" in until_noticed(stage, {"after-revocation"}, begin)


def test_the_checker_fails_if_a_writer_does_not_check_that_its_block_counts(tmp_path, broker):
    stage = Stage(tmp_path, SEED, broker, cast=["async-agent"], without=["block-check"])
    wanted = {"verdict-lost", "replay-differs"}
    assert until_noticed(stage, wanted, lambda: stage.rival.start()) >= wanted


def test_the_checker_fails_a_gate_that_refuses_everything(tmp_path):
    history = play(Stage(tmp_path, SEED, cast=["agent"], without=["service"]), [], gap=0, patience=1)
    assert "stalled" in check(history)
    assert not history.effects
