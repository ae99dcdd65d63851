import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from callgate import ApprovalPending, OutcomeUnknown, UsageError, current_call
from callgate.client.executor import Executor, aoutcome, outcome
from tests.support.world import eventually

POLICY = """
version: 1
name: shipping
principals: {bot: [agent], one: [runner], two: [runner], dana: [finance]}
tools:
  ship: {effect: write, args: {order: string}, executor: runner}
  other: {effect: write, args: {order: string}, executor: runner}
  local: {effect: write, args: {order: string}}
rules:
  - {allow: [ship, other, local], roles: [agent]}
  - {approve: [ship], when: args.order == "large", by: finance}
"""
LARGE = {"order": "large"}


def executor(world, name="one", body=lambda order: "shipped", **options):
    gate = world.connect()

    @gate.tool
    def ship(order: str) -> str:
        world.did("ship", order)
        return body(order)

    return Executor(gate, name, **options)


def submit(run, *orders):
    return [run.submit("ship", {"order": str(order)}) for order in orders]


def test_racing_executors_run_each_call_once(world):
    with world.connect(POLICY).run("bot") as run:
        calls = submit(run, *range(10))
        with executor(world, "one"), executor(world, "one"), executor(world, "two"):
            calls += submit(run, *range(10, 20))
            assert {outcome(run, call) for call in calls} == {"succeeded"}
    assert sorted(map(int, world.effects())) == list(range(20))


@pytest.mark.parametrize("world", ["kafka"], indirect=True)
def test_a_submission_with_no_answer_is_not_said_not_to_run(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        world.stop()
        gate.connection.timeout = 0.5
        with pytest.raises(OutcomeUnknown) as unanswered:
            submit(run, "late")
        gate.connection.timeout = 15
        world.start()
        with executor(world):
            eventually(world.effects)
            assert submit(run, "late") == [unanswered.value.call]
    assert world.effects() == ["late"]


def test_an_agents_key_learns_each_outcome_from_verdicts_alone(world):
    def body(order):
        return {"good": "shipped"}[order]

    gate, file = world.connect(POLICY), world.folder / "bot.json"
    file.write_bytes(gate.admin.add_key("bot", gate.scope, ["agent"]).text())
    agent, topics = world.connect(credentials=file), set()
    read = agent.connection.log.read
    agent.connection.log.read = lambda topic, *rest: topics.add(topic) or read(topic, *rest)
    with executor(world, body=body), agent.run() as run:
        good, bad = submit(run, "good", "bad")
        unserved = run.submit("other", {"order": "x"})
        assert (outcome(run, good), asyncio.run(aoutcome(run, bad))) == ("succeeded", "failed")
        assert outcome(run, unserved, "100ms") == "granted"
        run.cancel(unserved)
        assert outcome(run, unserved) == "cancelled"
        with pytest.raises(UsageError, match="no verdict on a call"):
            outcome(run, "never-made")
    assert outcome(run, good) == "succeeded"
    assert topics == {"verdicts"} or not world.broker  # embedded, every process is also the gate


def test_an_approved_call_runs_once_however_its_agent_resumes_it(world):
    gate = world.connect(POLICY)
    with executor(world), gate.run("bot") as run:
        with pytest.raises(ApprovalPending) as pending:
            run.submit("ship", LARGE)
        assert (outcome(run, pending.value.call, "100ms"), world.effects()) == ("held", [])
        gate.approver("dana").approve(pending.value)
        assert outcome(run, pending.value.call) == "succeeded"
        assert run.submit("ship", LARGE) == run.submit("ship", LARGE, id=pending.value.call) == pending.value.call
    assert world.effects() == ["large"]


def test_a_submission_after_one_was_withdrawn_is_a_new_one(embedded):
    run, calls = embedded.connect(POLICY).run("bot"), set()
    for _ in range(2):
        with pytest.raises(ApprovalPending) as pending:
            run.submit("ship", LARGE)
        calls.add(pending.value.call)
        run.cancel(pending.value.call)
    assert len(calls) == 2


def test_concurrency_is_bounded_and_a_stop_finishes_only_what_is_in_hand(embedded):
    release = threading.Event()
    with embedded.connect(POLICY).run("bot") as run:
        calls = submit(run, *range(12))
        with executor(embedded, body=lambda order: str(release.wait(20)), concurrency=9):
            eventually(lambda: len(embedded.effects()) == 9)
            threading.Timer(0.3, release.set).start()
        assert [outcome(run, call, 0) for call in calls] == ["succeeded"] * 9 + ["granted"] * 3
        with executor(embedded):
            assert {outcome(run, call) for call in calls} == {"succeeded"}
    assert len(embedded.effects()) == 12


def test_a_call_whose_executor_died_is_unknown_and_never_runs_again(embedded):
    with embedded.connect(POLICY.replace("runner}", "runner, timeout: 300ms}")).run("bot") as run:
        [lost] = submit(run, "lost")
        dying = """
            from callgate.client.executor import Executor

            @gate.tool
            def ship(order: str) -> None:
                did("ship", order)
                os._exit(3)

            Executor(gate, "one").start().wait()
        """
        with embedded.python(dying) as process:
            assert process.wait() == 3
        with executor(embedded, "two"):
            assert outcome(run, lost) == "unknown"
    assert embedded.effects() == ["lost"]


def test_a_claim_is_decided_again(embedded):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        [call] = submit(run, 1)
        gate.admin.freeze(tool="ship")
        with executor(embedded):
            assert outcome(run, call) == "blocked"
    assert embedded.effects() == []


def test_masked_arguments_never_run(embedded, caplog):
    with embedded.connect(POLICY + "observe: {tools: [ship], until: 2099-01-01}").run("bot") as run:
        masked, plain = submit(run, "ghp_" + "a1B2c3D4e5F6" * 3, "plain")
        with executor(embedded):
            assert (outcome(run, plain), outcome(run, masked, 0)) == ("succeeded", "granted")
    assert embedded.effects() == ["plain"]
    assert "masked or erased" in caplog.text


def test_an_async_tool_gets_its_context_and_call(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool(context=["carrier"])
    async def ship(order: str, carrier: str) -> str:
        return embedded.did("ship", [order, carrier, current_call().key])

    with Executor(gate, "one", context={"carrier": "post", "unused": 1}), gate.run("bot") as run:
        [call] = submit(run, "o-1")
        assert outcome(run, call) == "succeeded"
    assert embedded.effects() == [["o-1", "post", f"{run.id}/{call}"]]


def test_a_set_up_that_would_do_nothing_fails_at_once(embedded):
    embedded.apply(POLICY)
    gate = embedded.connect()
    with pytest.raises(UsageError, match="needs a tool"):
        Executor(gate, "one")
    with pytest.raises(UsageError, match="which dana does not have"):
        executor(embedded, "dana")

    @gate.tool
    def local(order: str) -> None: ...

    with pytest.raises(UsageError, match="gives local no executor"):
        Executor(gate, "one")


def test_the_example_and_its_command(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "executor.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=True)
    for line in ("shipping 2 parcels for o-17", "2 parcels: succeeded", "200 parcels: action not", "Finishing"):
        assert line in done.stdout
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []
