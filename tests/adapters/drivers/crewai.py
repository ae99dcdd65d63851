import asyncio
import contextvars
import json
from unittest.mock import patch

from crewai import LLM, Agent, BaseLLM, Crew, Task
from crewai.agent import core
from crewai.agent.spreadsheet_inputs import SpreadsheetInputs
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure

from callgate.adapters.crewai import guard


def scripted(turns, seen, native):
    turns = iter(turns)

    class Scripted(BaseLLM):
        def supports_function_calling(self):
            return native

        def call(self, messages, *_, **__):
            if native:
                seen[:] = [each["content"] for each in messages if each["role"] == "tool"]
            else:
                said = [each["content"] for each in messages if each["role"] == "assistant"]
                seen[:] = [each.partition("Observation: ")[2].split("\n")[0] for each in said]
            turn = next(turns, [])
            if not turn:
                return "done" if native else "Final Answer: done"
            if not native:
                return f"Thought: now\nAction: {turn[0][1]}\nAction Input: {json.dumps(turn[0][2])}"
            return [{"id": id, "function": {"name": name, "arguments": json.dumps(args)}} for id, name, args in turn]

        async def acall(self, messages, *_, **__):
            return self.call(messages)

    return Scripted(model="scripted")


def play(scene):
    class Lookup(BaseTool):
        name: str = "Lookup"
        description: str = "Look something up."

        def _run(self, what: str):
            scene.did("lookup", what=what)
            return ToolFailure(message="the shop is closed") if what == "fault" else "found"

    class Runs(Lookup):
        def run(self, **_):
            return "unguarded"

    def rewrite(context):
        context.tool_input.update(scene.rewrite)

    variant, seen = scene.variant, []
    llm = LLM(**scene.model) if scene.model else scripted(scene.turns, seen, native=variant != "text")
    tools = {"class": [Lookup()], "Lookup": [Runs()]}.get(variant) or [tool(each) for each in scene.tools()]
    own, tasks = ([], tools) if variant == "task" else (tools, [])
    # Reading a spreadsheet takes an extra and a public address, so this stands for what the download gives.
    sheets = SpreadsheetInputs("a sheet", tools) if variant.startswith("spreadsheet") else SpreadsheetInputs()
    own = [] if sheets.tools or variant == "late" else own
    agent = Agent(role="bot", goal="help", backstory="none", llm=llm, tools=own, multimodal=variant == "multimodal")
    task = Task(description="go", expected_output="done", agent=agent, tools=tasks, async_execution=variant == "thread")
    managed = {"process": "hierarchical", "manager_llm": llm} if variant == "manager" else {}
    crew = Crew(agents=[agent], tasks=[task], cache=variant == "cache", **managed)
    crew = guard(scene.source, crew, unsafe_allow=scene.unsafe_allow)
    if variant == "late":
        crew = crew.copy()
        crew.tasks[0].tools = tools
    crew = guard(scene.source, crew).copy() if variant == "again" else crew
    register_before_tool_call_hook(rewrite)
    try:
        with patch.object(core, "read_spreadsheet_inputs", lambda _: sheets):
            if variant == "outside":
                contextvars.Context().run(crew.kickoff)
            elif variant.endswith("alone"):
                guard(scene.source, agent).kickoff("go")
            else:
                asyncio.run(crew.akickoff()) if scene.asynchronous else crew.kickoff()
    finally:
        unregister_before_tool_call_hook(rewrite)
    return {"seen": seen, "paused": False}
