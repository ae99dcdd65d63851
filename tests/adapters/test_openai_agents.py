import asyncio
import json

import pytest
from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    WebSearchTool,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from pydantic import BaseModel

from callgate import NotPermitted, UsageError
from callgate.adapters.openai_agents import guard
from tests.adapters.desk import Desk, lookup, refund
from tests.adapters.drivers.openai_agents import scripted
from tests.mcp.support import RAW_SERVER
from tests.support.threads import behind_a_full_pool

SANDBOX_POLICY = """
version: 1
name: sandbox
principals: {bot: [agent], dana: [owner]}
tools:
  exec_command: {effect: write, args: {cmd: string, login: boolean}}
  apply_patch: {effect: write, args: {input: string}}
rules:
  - allow: [exec_command]
    when: args.cmd == "touch a"
  - allow: [apply_patch]
    when: args.input.contains("yes")
  - approve: [apply_patch]
    by: owner
"""


@pytest.fixture
def desk(embedded):
    return Desk(embedded)


def play(desk, tools, *turns):
    agent = guard(desk.gate, Agent("bot", model=scripted(turns, seen := []), tools=tools))
    with desk.gate.run("bot"):
        asyncio.run(Runner.run(guard(desk.gate, agent), "go"))
    return seen


def test_the_sdks_default_error_text_is_a_failure_and_bad_arguments_run_nothing(desk):
    seen = play(desk, [function_tool(desk.tools["lookup"])], [lookup("fault")], [lookup(1, "c2")])
    assert len(seen) == 2 and all("error occurred" in each for each in seen)
    assert (desk.states(), len(desk.world.effects())) == (["failed"], 1)


def test_arguments_changed_after_the_approval_check_are_decided_again(desk):
    @tool_input_guardrail
    def rewrite(data):
        data.context.tool_call.arguments = json.dumps(refund(5000)[2])
        return ToolGuardrailFunctionOutput.allow()

    tool = function_tool(desk.tools["refund"], tool_input_guardrails=[rewrite])
    assert play(desk, [tool], [refund(20)]) == [NotPermitted.text]
    assert desk.amounts() == []


def test_context_callable_objects_and_hand_made_tools(desk):
    class Meet:
        async def __call__(self, ctx: RunContextWrapper, who: str) -> str:
            return f"{who} {ctx.tool_call_id}"

    async def echo(_, text):
        return text

    schema = {"type": "object", "properties": {"what": {"type": "string"}}}
    tools = [function_tool(Meet(), name_override="meet"), FunctionTool("lookup", "", schema, echo)]
    assert play(desk, tools, [lookup("x")], [["c2", "meet", {"who": "y"}]]) == ['{"what": "x"}', "y c2"]
    assert [json.loads(call.args) for call in desk.calls()] == [{"what": "x"}, {"who": "y"}]


def test_a_refusal_need_not_fit_the_output_schema(desk):
    class Receipt(BaseModel):
        amount: int

    (seen,) = play(desk, [function_tool(desk.tools["refund"], output_type=Receipt)], [refund(5000)])
    assert NotPermitted.text in seen


def test_a_tools_own_need_of_approval_is_kept(desk):
    tool = function_tool(desk.tools["refund"], needs_approval=True)
    agent = guard(desk.gate, Agent("bot", model=scripted([[refund(20)]], []), tools=[tool]))
    with desk.gate.run("bot"):
        assert len(asyncio.run(Runner.run(agent, "go")).interruptions) == 1
    assert desk.amounts() == []


@pytest.mark.parametrize("route", ["handoff", "tool"])
def test_other_agents_are_guarded_too(desk, route):
    model = scripted([[refund(5000)], [refund(500, "c2")]], seen := [])
    clerk = Agent("clerk", model=model, tools=[function_tool(desk.tools["refund"])])
    if route == "handoff":
        agent = Agent("bot", model=scripted([[["c0", "transfer_to_clerk", {}]]], []), handoffs=[handoff(clerk)])
        clerk.handoffs.append(agent)
    else:
        agent = Agent("bot", model=scripted([[["c0", "ask", {"input": "go"}]]], []), tools=[clerk.as_tool("ask", "")])
    with desk.gate.run("bot"):
        state = asyncio.run(Runner.run(guard(desk.gate, agent), "go")).to_state()
        desk.approve()
        state.approve(*state.get_interruptions())
        asyncio.run(Runner.run(agent, state))
    assert (seen[-2:], desk.amounts()) == ([NotPermitted.text, "refunded 500"], [500])


def test_bypasses_are_refused(desk):
    with pytest.raises(UsageError, match="web_search"):
        guard(desk.gate, Agent("bot", handoffs=[Agent("other", tools=[WebSearchTool()])]))
    with pytest.raises(UsageError, match="files is an MCP server"):
        guard(desk.gate, Agent("bot", mcp_servers=[MCPServerStdio({"command": "never-started"}, name="files")]))
    agent = guard(desk.gate, Agent("bot", model=scripted([], []), tools=[function_tool(desk.tools["lookup"])]))
    with pytest.raises(UsageError, match="outside a run"):
        asyncio.run(Runner.run(agent, "go"))
    with desk.gate.run("bot"), pytest.raises(UsageError, match="web_search"):
        asyncio.run(Runner.run(agent.clone(tools=[WebSearchTool()]), "go"))


def test_tools_and_handoffs_that_come_after_guard_are_guarded_too(desk):
    late = [function_tool(desk.tools["refund"])]
    clerk = Agent("clerk", model=scripted([[refund(6000, "c3")]], seen := []), tools=late)
    model = scripted([[refund(5000)], [["c2", "transfer_to_clerk", {}]]], [])
    agent = guard(desk.gate, Agent("bot", model=model)).clone(tools=late, handoffs=[clerk])
    with desk.gate.run("bot"):
        asyncio.run(Runner.run(agent, "go"))
    assert (seen[-1], desk.amounts(), desk.states()) == (NotPermitted.text, [], ["blocked"] * 2)


def test_an_accepted_mcp_servers_tools_are_left_to_its_proxy(desk, tmp_path):
    async def main():
        command = {"command": RAW_SERVER[0], "args": [*RAW_SERVER[1:], str(tmp_path)]}
        async with MCPServerStdio(command, name="files") as server, desk.gate.run("bot"):
            agent = Agent("bot", model=scripted([[["c1", "echo", {}]]], seen := []), mcp_servers=[server])
            await Runner.run(guard(desk.gate, agent, unsafe_allow=["files"]), "go")
        return seen

    assert "done" in str(asyncio.run(main())) and desk.calls() == []


def in_sandbox(tmp_path):
    return RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient(), manifest=Manifest(root=str(tmp_path))))


def test_a_sandboxs_own_tools_are_decided_held_and_recorded(embedded, tmp_path):
    gate, folder = embedded.connect(SANDBOX_POLICY), tmp_path / "workspace"
    folder.mkdir()

    def patch(name):
        text = f"*** Begin Patch\n*** Add File: {name}\n+hello\n*** End Patch\n"
        return ResponseCustomToolCall(type="custom_tool_call", call_id=name, name="apply_patch", input=text)

    commands = [function_call("exec_command", {"cmd": f"touch {name}", "login": False}, call_id=name) for name in "ab"]
    model = ScriptedModel([commands, [patch("no")], [patch("yes")], [assistant_message("done")]])
    agent = guard(gate, SandboxAgent("bot", model=model)).clone()
    with gate.run("bot"):
        state = asyncio.run(Runner.run(agent, "go", run_config=in_sandbox(folder))).to_state()
        assert [each.name for each in folder.iterdir() if each.is_file()] == ["a"]
        (held,) = gate.approver("dana").pending()
        gate.approver("dana").approve(held)
        state.approve(*state.get_interruptions())
        asyncio.run(Runner.run(agent, state, run_config=in_sandbox(folder)))
    assert sorted(each.name for each in folder.iterdir() if each.is_file()) == ["a", "yes"]
    gate.connection.transport.refresh()
    assert sorted((call.tool, call.state) for call in {call.id: call for call in gate.calls()}.values()) == [
        (tool, state) for tool in ("apply_patch", "exec_command") for state in ("blocked", "succeeded")
    ]


def test_a_streamed_run_is_guarded_on_either_log(world):
    desk = Desk(world)
    model = scripted([[refund(5000)], [refund(20, "c2")]], [])
    agent = guard(desk.gate, Agent("bot", model=model, tools=[function_tool(desk.tools["refund"])]))

    async def main():
        async with desk.gate.run("bot"):
            events = [event async for event in Runner.run_streamed(agent, "go").stream_events()]
        return [event.item.output for event in events if getattr(event, "name", "") == "tool_output"]

    assert (asyncio.run(main()), desk.amounts()) == ([NotPermitted.text, "refunded 20"], [20])


@pytest.mark.parametrize("freeze", [False, True])
def test_a_tool_that_waited_for_a_thread_is_decided_again(desk, freeze):
    tools = [function_tool(desk.tools["lookup"])]
    agent = guard(desk.gate, Agent("bot", model=scripted([[lookup("x")]], seen := []), tools=tools))
    with desk.gate.run("bot"):
        asyncio.run(behind_a_full_pool(desk.world, Runner.run(agent, "go"), freeze))
    assert (seen, len(desk.world.effects())) == (([NotPermitted.text], 0) if freeze else (["found"], 1))
