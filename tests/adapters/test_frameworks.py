"""One suite for every adapter. The agents run in other processes, CrewAI's in its own environment."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from callgate import ApprovalPending, MayHaveRun, NotPermitted, Unavailable
from tests.adapters.desk import Desk, lookup, refund
from tests.adapters.scene import SECRET
from tests.support.programs import installed

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ["pydantic_ai", "langchain", "langgraph", "openai_agents", "crewai"]


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    """Frameworks are slow to import, so a process plays many scenes. Each has a connection of its own."""
    started, home = {}, tmp_path_factory.mktemp("home")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "streams"), str(ROOT)]), "HOME": str(home)}

    def get(framework, second):
        python = installed("crewai/bin/python") if framework == "crewai" else sys.executable
        if (python, second) not in started:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            child = subprocess.Popen([python, "-m", "tests.adapters.scene"], env=env, cwd=home, **pipes)
            started[python, second] = stack.enter_context(child)
            stack.callback(child.kill)
        return started[python, second]

    with contextlib.ExitStack() as stack:
        yield get


class Stage(Desk):
    def __init__(self, world, process, framework, asynchronous):
        super().__init__(world)
        self._process, self.framework, self._asynchronous = process, framework, asynchronous
        self.pauses = framework != "crewai"

    def play(self, *turns, **options):
        options |= {"folder": str(self.world.folder), "turns": turns, "asynchronous": self._asynchronous}
        child = self._process(self.framework, second="run" in options)
        print(json.dumps([self.framework, options]), file=child.stdin, flush=True)
        outcome = json.loads(child.stdout.readline())
        assert "crash" not in outcome, outcome["crash"]
        return outcome

    def resume(self, first, held):
        """In another process, telling the framework that the call is approved. Without a pause the model repeats it."""
        return self.play(run=first["run"], resume=True) if self.pauses else self.play([held], run=first["run"])


@pytest.fixture(params=[f"{name}-{mode}" for name in FRAMEWORKS for mode in ("sync", "async")])
def stage(request, embedded, process):
    framework, mode = request.param.split("-")
    return Stage(embedded, process, framework, mode == "async")


@pytest.fixture
def crew(embedded, process):
    return Stage(embedded, process, "crewai", False)


@pytest.mark.parametrize("decorated", [False, True])
def test_allowed_and_blocked_calls_count_once_under_the_frameworks_id(stage, decorated):
    outcome = stage.play([refund(5000, "no")], [refund(20, "yes")], decorated=decorated)
    assert outcome["seen"] == [NotPermitted.text, "refunded 20"]
    assert stage.amounts() == [20]
    assert stage.states() == ["blocked", "succeeded"]
    if stage.framework != "crewai":
        assert [call.id.partition(".")[0] for call in stage.calls()] == ["no", "yes"]


def test_the_gate_sees_what_the_tool_receives_after_coercion_defaults_and_validators(stage):
    stage.play([refund("20")], [["c2", "charge", {"cents": 3}]])
    received = [{"order": "o-1", "amount": 20, "currency": "EUR"}, {"cents": 300}]
    assert [json.loads(call.args) for call in stage.calls()] == stage.world.effects() == received


def test_arguments_that_other_middleware_rewrote_are_the_ones_decided(stage):
    assert stage.play([refund(20)], rewrite={"amount": 5000})["seen"] == [NotPermitted.text]
    stage.play([refund(5000)], rewrite={"amount": 7})
    assert stage.amounts() == [7]
    assert [json.loads(call.args)["amount"] for call in stage.calls()] == [5000, 7]


@pytest.mark.parametrize("decorated", [False, True])
def test_a_held_call_resumes_in_a_new_process_and_its_sibling_runs_once(stage, decorated):
    first = stage.play([lookup("order", "c0"), refund(500)], decorated=decorated)
    assert first["paused"] if stage.pauses else first["seen"] == ["found", ApprovalPending.text]
    assert stage.amounts() == []
    stage.approve()
    if stage.pauses:
        assert stage.play(run=first["run"], resume=True, decorated=decorated)["seen"] == ["found", "refunded 500"]
    else:
        assert stage.play([refund(500)], run=first["run"], decorated=decorated)["seen"] == ["refunded 500"]
    assert (stage.amounts(), len(stage.world.effects("lookup"))) == ([500], 1)
    assert stage.states() == ["succeeded"] * 2
    stage.resume(first, refund(500))
    assert stage.amounts() == [500]


def test_the_frameworks_own_approval_is_no_authority(stage):
    first = stage.play([refund(500)])
    again = stage.resume(first, refund(500))
    assert again["paused"] or again["seen"] == [ApprovalPending.text]
    (held,) = stage.dana.pending()
    stage.dana.reject(held)
    assert stage.resume(first, refund(500))["seen"] == [NotPermitted.text]
    assert (stage.amounts(), stage.states()) == ([], ["rejected"])


def test_parallel_calls_overlap_and_are_decided_one_by_one(stage):
    outcome = stage.play([["a", "meet", {"who": "a"}], refund(5000), ["b", "meet", {"who": "b"}]])
    assert outcome["seen"] == ["met a", NotPermitted.text, "met b"]
    assert sorted(stage.states()) == ["blocked", "succeeded", "succeeded"]


def test_a_reused_id_is_a_new_call(stage):
    turns = [[refund(1)], [refund(1)], [refund(2)]]
    if stage.framework == "openai_agents":  # within one of its own runs the SDK refuses a reused id
        run = stage.play(turns[0])["run"]
        for turn in turns[1:]:
            stage.play(turn, run=run)
    else:
        stage.play(*turns)
    assert (stage.amounts(), stage.states()) == ([1, 1, 2], ["succeeded"] * 3)


def test_a_tool_that_raises_has_failed_though_the_framework_makes_a_message_of_it(stage):
    (seen,) = stage.play([lookup("fault")])["seen"]
    assert "the shop is closed" in seen
    assert (stage.states(), len(stage.world.effects())) == (["failed"], 1)


def test_results_are_masked_or_withheld_and_never_read_as_refusals(stage):
    masked, *others = stage.play([lookup("secret")], [lookup("secret fault", "c2")], [lookup("long", "c3")])["seen"]
    assert masked.startswith("the token is ") and SECRET not in masked
    assert others == [MayHaveRun.text] * 2
    assert stage.states() == ["succeeded", "failed", "withheld"]


@pytest.mark.parametrize("decorated", [False, True])
def test_half_an_emoji_reaches_the_tool_and_the_model_unchanged(stage, decorated):
    # These two frameworks fail by themselves on a lone surrogate in the model's arguments.
    what = "cut" if stage.framework in ("pydantic_ai", "openai_agents") else "cut \ud83d"
    assert stage.play([lookup(what)], decorated=decorated)["seen"] == ["cut \ud83d"]
    assert (stage.world.effects(), stage.states()) == ([{"what": what}], ["succeeded"])


def test_nothing_runs_while_the_gate_is_down(stage):
    assert stage.play([refund(20)], gate_down=True)["seen"] == [Unavailable.text]
    assert stage.amounts() == []


def test_an_agent_that_is_given_the_run_works_in_any_thread(stage):
    outcome = stage.play([refund(20)], elsewhere=True)
    assert [(call.run, call.state) for call in stage.calls()] == [(outcome["run"], "succeeded")]


@pytest.mark.parametrize("variant", ["text", "task", "thread", "again", "class", "alone"])
def test_crewais_other_routes_to_a_tool_are_guarded_once(crew, variant):
    found, failed = crew.play([lookup("order")], [lookup("fault")], variant=variant)["seen"]
    assert found == "found" and "the shop is closed" in failed
    assert (crew.states(), len(crew.world.effects())) == (["succeeded", "failed"], 2)


def test_a_crew_outside_a_run_runs_nothing(crew):
    assert crew.play([lookup("order")], variant="outside")["seen"] == [NotPermitted.text]
    assert crew.world.effects() == []


@pytest.mark.parametrize("bypass", ["cache", "Lookup"])
def test_a_crew_that_would_bypass_the_gate_is_refused(crew, bypass):
    assert f"unsafe_allow=['{bypass}']" in crew.play([lookup("order")], variant=bypass)["refused"]


@pytest.mark.parametrize(
    ("variant", "tool", "args"),
    [("multimodal", "add_image_to_content", {"image_url": "a.png"}), ("late", "lookup", {"what": "order"})],
)
def test_tools_that_a_crew_gets_once_it_is_running_are_guarded(crew, variant, tool, args):
    crew.play([["c1", tool, args]], variant=variant)
    assert [(call.tool, call.state) for call in crew.calls()] == [
        (tool, "succeeded" if tool == "lookup" else "blocked")
    ]


@pytest.mark.parametrize("variant", ["spreadsheet", "spreadsheet alone"])
def test_the_tools_for_a_spreadsheet_in_a_crews_input_are_guarded(crew, variant):
    assert crew.play([refund(5000)], [refund(20)], variant=variant)["seen"] == [NotPermitted.text, "refunded 20"]
    assert (crew.amounts(), crew.states()) == ([20], ["blocked", "succeeded"])


def test_the_tools_of_an_accepted_setting_are_left_unguarded(crew):
    call = ["c1", "add_image_to_content", {"image_url": "a.png"}]
    assert "a.png" in str(crew.play([call], variant="multimodal", unsafe_allow=["multimodal"])["seen"])
    assert crew.calls() == []


def test_a_manager_delegates_freely_to_guarded_coworkers(crew):
    delegate = ["c1", "delegate_work_to_coworker", {"task": "go", "context": "", "coworker": "bot"}]
    crew.play([delegate], [refund(5000)], variant="manager")
    assert [(call.tool, call.state) for call in crew.calls()] == [("refund", "blocked")]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("web_search", {"api": "responses", "builtin_tools": ["web_search"]}),
        ("web_search_options", {"additional_params": {"extra_body": {"web_search_options": {}}}}),
    ],
)
def test_a_crews_request_with_a_hosted_tool_is_not_sent(embedded, process, provider, name, settings, asynchronous):
    crew = Stage(embedded, process, "crewai", asynchronous)
    settings = settings | {"model": "openai/gpt-4o", "base_url": provider.url, "api_key": "scripted"}
    assert name in crew.play(model=settings)["refused"]
    assert provider.requests == []
    provider.calls = [("refund", {"order": "o-1", "amount": 20})]
    crew.play(model=settings, unsafe_allow=[name])
    assert (crew.amounts(), len(provider.requests)) == ([20], 2)
