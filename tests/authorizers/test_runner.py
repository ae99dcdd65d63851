import asyncio
import subprocess
import sys

import pytest

from callgate import ApprovalPending, NotPermitted, UsageError
from callgate.client.authorizers import Veto
from tests.authorizers.support import POLICY, payment, stand_in, vetoed
from tests.support.world import eventually


def hold(world, run, tool, args):
    with pytest.raises(ApprovalPending) as pending:
        world.call(run, tool, args)
    return pending.value


def states(gate):
    return {call.id: call.state for call in gate.calls()}


def test_holds_are_answered_together_up_to_a_bound(embedded):
    gate, three, inside, most = embedded.connect(POLICY), asyncio.Barrier(3), set(), []

    async def together(question):
        inside.add(question.call)
        most.append(len(inside))
        await three.wait()
        inside.remove(question.call)
        return True

    run = gate.run("bot")
    for amount in range(9):
        hold(embedded, run, "pay", payment(amount))
    with gate.approver("pdp").answering(together, role="outside", concurrency=3):
        eventually(lambda: set(states(gate).values()) == {"approved"})
    assert (len(most), max(most)) == (9, 3)


def test_it_answers_its_own_role_once_and_leaves_the_rest_to_people(embedded):
    gate, asked = embedded.connect(POLICY), []
    run = gate.run("bot")
    hold(embedded, run, "close", payment(1))
    both = hold(embedded, run, "wire", payment(2))
    with gate.approver("pdp").answering(lambda question: asked.append(question.tool) or True, role="outside"):
        eventually(lambda: any(call.votes for call in gate.calls()))
        hold(embedded, run, "wire", payment(2))
        gate.approver("dana").approve(both)
        embedded.call(run, "wire", payment(2))
    assert (asked, embedded.effects()) == (["wire"], [payment(2)])


def test_a_function_says_yes_only_with_true(embedded):
    def judge(question):
        if question.args["amount"] == 2:
            raise Veto("over budget")
        return ["true", 1][question.args["amount"]]

    gate = embedded.connect(POLICY)
    with gate.approver("pdp").answering(judge, role="outside"), gate.run("bot", wait=20) as run:
        notes = [vetoed(embedded, run, payment(amount)) for amount in range(4)]
    assert notes == [
        *["the authorizer's answer is not a boolean"] * 2,
        "over budget",
        "the authorizer raised IndexError",
    ]


def test_a_hold_bounds_the_wait_for_its_answer(embedded):
    async def never(question):
        await asyncio.Event().wait()

    gate = embedded.connect(POLICY)
    runner = gate.approver("pdp").answering(never, role="outside", timeout="1h")
    with runner, gate.run("bot", wait=20) as run, pytest.raises(NotPermitted):
        embedded.call(run, "quick", payment(1))


def test_a_role_that_it_lacks_fails_at_once(embedded):
    with pytest.raises(UsageError, match="pdp does not have the role finance"):
        embedded.connect(POLICY).approver("pdp").answering(lambda question: True, role="finance")


def test_the_command_with_an_approvers_own_key(world):
    gate, file = world.connect(POLICY), world.folder / "pdp.json"
    file.write_bytes(gate.admin.add_key("pdp", gate.scope, ["approver"]).text())
    with stand_in() as service:
        service.answer = lambda request: {"result": request["input"]["args"]["amount"] < 10}
        command = ["authorize", "opa", "--url", service.url, "--role", "outside", "--credentials", file]
        with subprocess.Popen([sys.executable, "-m", "callgate", *command], stdout=subprocess.PIPE) as process:
            try:
                assert b"pdp answers" in process.stdout.readline()
                with gate.run("bot", wait=20) as run:
                    world.call(run, "pay", payment(1))
                    assert vetoed(world, run, payment(10)) == "the authorizer said no"
            finally:
                process.terminate()
                process.communicate()
    assert (process.returncode, world.effects()) == (0, [payment(1)])


def test_the_command_names_a_mistake(embedded):
    for arguments, message in [
        (["opa", "--kind", "report"], "opa does not take --kind"),
        (["missing.py:judge"], "cannot load missing.py:judge"),
    ]:
        assert message in embedded.cli("authorize", *arguments, "--role", "outside", status=2).stderr
