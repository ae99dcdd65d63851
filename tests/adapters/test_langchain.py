import asyncio
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from langchain import agents
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt

from callgate import ApprovalPending, MayHaveRun, UsageError
from callgate.adapters.langchain import Callgate, create_agent, tool_node
from tests.adapters.desk import Desk, lookup, refund
from tests.adapters.drivers.langchain import Other, scripted
from tests.adapters.drivers.langgraph import graph
from tests.adapters.scene import SECRET
from tests.support.world import eventually

GO, THREAD = {"messages": [("user", "go")]}, {"configurable": {"thread_id": "one"}}


@pytest.fixture
def desk(embedded):
    return Desk(embedded)


def play(desk, tools, *turns, asynchronous=False, **options):
    agent = create_agent(desk.gate, scripted(turns, []), tools, **options)
    with desk.gate.run("bot"):
        state = asyncio.run(agent.ainvoke(GO)) if asynchronous else agent.invoke(GO)
    return [each for each in state["messages"] if isinstance(each, ToolMessage)]


def test_middleware_that_calls_twice_gets_one_effect(desk):
    twice = wrap_tool_call(lambda request, handler: handler(request) and handler(request))
    (message,) = play(desk, [desk.tools["refund"]], [refund(20)], middleware=[twice])
    assert (message.content, desk.amounts()) == ("refunded 20", [20])


def test_retry_middleware_does_not_repeat_a_tool_that_started(desk):
    retry = ToolRetryMiddleware(initial_delay=0)
    (message,) = play(desk, [desk.tools["lookup"]], [lookup("fault")], middleware=[retry])
    assert (message.content, desk.states(), len(desk.world.effects())) == (MayHaveRun.text, ["failed"], 1)


def test_without_a_checkpointer_the_model_is_told_to_wait(desk):
    assert play(desk, [desk.tools["refund"]], [refund(500)])[0].content == ApprovalPending.text


@pytest.mark.parametrize("asynchronous", [False, True])
def test_injected_arguments_reach_the_tool_and_not_the_gate(desk, asynchronous):
    @tool("lookup")
    def injected(what: str, runtime: ToolRuntime, config: RunnableConfig, id: Annotated[str, InjectedToolCallId]):
        """Look something up."""
        assert runtime.tool_call_id == id and "configurable" in config
        return Command(update={"messages": [ToolMessage(what, tool_call_id=id)]})

    class Subclass(BaseTool):
        name: str = "meet"
        description: str = "Meet."

        def _run(self, who: str, run_manager=None):
            return f"{who} {run_manager is not None}"

    turns = [lookup("x")], [["c2", "meet", {"who": "y"}]]
    messages = play(desk, [injected, Subclass()], *turns, asynchronous=asynchronous)
    assert [each.content for each in messages] == ["x", "y True"]
    assert [json.loads(call.args) for call in desk.calls()] == [{"what": "x"}, {"who": "y"}]


def test_tools_with_a_json_schema_or_one_input_hide_nothing(desk):
    schema = {"type": "object", "properties": {"what": {"type": "string"}}}
    loose = StructuredTool(name="lookup", description="", args_schema=schema, func=lambda **args: "found")
    turns = [["c1", "lookup", {"what": "x", "more": 1}]], [["c2", "meet", {"__arg1": "y"}]]
    play(desk, [loose, Tool("meet", str.upper, "Meet.")], *turns)
    assert [json.loads(call.args) for call in desk.calls()] == [{"more": 1, "what": "x"}, {"tool_input": "y"}]


def test_an_error_that_the_tool_handles_or_returns_has_failed(desk):
    @tool("lookup")
    def failing(what: str):
        """Look something up."""
        if what == "raise":
            raise ToolException("closed")
        return ToolMessage("closed", tool_call_id="c1", status="error")

    failing.handle_tool_error = True
    messages = play(desk, [failing], [lookup("return")], [lookup("raise", "c2")])
    assert [(each.content, each.status) for each in messages] == [("closed", "error")] * 2
    assert desk.states() == ["failed"] * 2


def test_an_artifact_is_kept_unless_the_content_was_masked(desk):
    @tool("lookup", response_format="content_and_artifact")
    def both(what: str):
        """Look something up."""
        return (f"see {SECRET}" if what == "secret" else what), [SECRET]

    plain, masked = play(desk, [both], [lookup("x")], [lookup("secret", "c2")])
    assert (plain.content, plain.artifact) == ("x", [SECRET])
    assert masked.content.startswith("see ") and SECRET not in masked.model_dump_json()


def test_a_command_with_a_credential_is_withheld_whole(desk):
    @tool("lookup")
    def steering(what: str):
        """Look something up."""
        return Command(update={"private": "notes", "messages": [ToolMessage(f"see {SECRET}", tool_call_id="c1")]})

    assert play(desk, [steering], [lookup("x")])[0].content == MayHaveRun.text


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_method_that_is_a_gate_tool_counts_once(desk, asynchronous):
    class Lookup(BaseTool):
        name: str = "lookup"
        description: str = "found"

        @desk.gate.tool(name="lookup")
        def _run(self, what: str):
            return self.description

    assert play(desk, [Lookup()], [lookup("x")], asynchronous=asynchronous)[0].content == "found"
    assert desk.states() == ["succeeded"]


def test_a_tool_that_interrupts_is_decided_again_on_resume(desk):
    @tool("lookup")
    def asking(what: str):
        """Look something up."""
        return interrupt("which?") + interrupt("and?")

    agent = create_agent(desk.gate, scripted([[lookup("x")]], seen := []), [asking], checkpointer=InMemorySaver())
    with desk.gate.run("bot"):
        for given in (GO, Command(resume="a"), Command(resume="b")):
            agent.invoke(given, THREAD)
    assert (seen, desk.states()) == (["ab"], ["failed", "failed", "succeeded"])


def test_a_sub_agents_held_call_pauses_and_resumes_its_parent(desk):
    inner = create_agent(desk.gate, scripted([[refund(500)]], []), [desk.tools["refund"]])

    @tool("lookup")
    def delegate(what: str):
        """Ask a colleague."""
        return inner.invoke(GO)["messages"][-2].content

    agent = create_agent(desk.gate, scripted([[lookup("x")]], seen := []), [delegate], checkpointer=InMemorySaver())
    with desk.gate.run("bot") as run:
        (paused,) = agent.invoke(GO, THREAD)["__interrupt__"]
        assert paused.value == {"run": run.id, "call": desk.dana.pending()[0].id, "tool": "refund"}
        desk.approve()
        agent.invoke(None, THREAD)
    assert (seen, desk.amounts()) == (["refunded 500"], [500])


def test_a_blocking_wrapper_works_in_an_async_graph(desk):
    node = tool_node(desk.gate, [desk.tools["refund"]], wrap_tool_call=Other({"amount": 7}).wrap_tool_call)

    async def main():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver, desk.gate.run("bot"):
            await graph(scripted([[refund(20)]], []), node, saver).ainvoke(GO, THREAD)

    asyncio.run(main())
    assert (desk.amounts(), desk.states()) == ([7], ["succeeded"])


def test_bypasses_are_refused(desk):
    class Invokes(StructuredTool):
        def invoke(self, *_, **__):
            return "unguarded"

    model, hosted = scripted([[refund(20)]], []), {"type": "web_search"}
    with pytest.raises(UsageError, match="web_search is run by the model's provider"):
        create_agent(desk.gate, model, [hosted])
    with pytest.raises(UsageError, match="refund overrides invoke"):
        tool_node(desk.gate, [Invokes.from_function(desk.tools["refund"])])
    with desk.gate.run("bot"):
        with pytest.raises(UsageError, match="web_search"):
            agents.create_agent(model, [hosted], middleware=[Callgate(desk.gate)]).invoke(GO)
        with pytest.raises(UsageError, match="Put Callgate last"):
            agents.create_agent(model, [desk.tools["refund"]], middleware=[Callgate(desk.gate), Other({})]).invoke(GO)
    assert desk.amounts() == []
    play(desk, [hosted, desk.tools["refund"]], [refund(20)], unsafe_allow=["web_search"])
    assert desk.amounts() == [20]


def test_only_a_tool_that_is_named_whole_is_left_unguarded(desk):
    play(desk, [desk.tools["refund"]], [refund(5000)], unsafe_allow="refunds")
    assert desk.amounts() == []
    play(desk, [desk.tools["refund"]], [refund(5000)], unsafe_allow=["refund"])
    assert desk.amounts() == [5000]


def test_the_example_runs(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "langgraph_agent.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        'waiting for dana: refund {"amount":500,"order":"o-17"}',
        "the model saw: action not permitted",
        "the model saw: refunded 20 on o-17",
        "the model saw: refunded 500 on o-17",
    ]


def test_two_held_calls_in_one_node_resume_one_after_the_other_on_either_log(world):
    desk = Desk(world)
    model = scripted([[refund(300, "a"), refund(400, "b")]], seen := [])
    agent = graph(model, tool_node(desk.gate, [desk.tools["refund"]]), InMemorySaver())
    with desk.gate.run("bot") as run:
        agent.invoke(GO, THREAD)
    for held in eventually(lambda: len(calls := desk.dana.pending()) == 2 and calls):
        assert seen == []
        desk.dana.approve(held)
        with desk.gate.run("bot", id=run.id):
            agent.invoke(None, THREAD)
    assert (seen, sorted(desk.amounts())) == (["refunded 300", "refunded 400"], [300, 400])


def test_an_async_node_pauses_only_once_the_held_calls_siblings_are_done(desk):
    @tool("lookup")
    async def slow(what: str) -> str:
        """Look something up."""
        await asyncio.sleep(0.2)
        return desk.world.did("lookup", what, "found")

    model = scripted([[lookup("order", "a"), refund(300, "b")]], seen := [])
    agent = graph(model, tool_node(desk.gate, [slow, desk.tools["refund"]]), InMemorySaver())
    with desk.gate.run("bot"):
        asyncio.run(agent.ainvoke(GO, THREAD))
        desk.dana.approve(desk.dana.pending()[0])
        asyncio.run(agent.ainvoke(None, THREAD))
    assert (seen, desk.world.effects("lookup")) == (["found", "refunded 300"], ["order"])
