import asyncio

from agents import Agent, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from callgate.adapters.openai_agents import guard


def scripted(turns, seen, rewrite=None):
    class Scripted(ScriptedModel):
        async def get_response(self, *args, **kwargs):
            items = kwargs["input"] if "input" in kwargs else args[1]
            seen[:] = [each["output"] for each in items if each.get("type") == "function_call_output"]
            return await super().get_response(*args, **kwargs)

    # The SDK has no middleware that edits arguments: only a wrapper round the model can.
    calls = [[function_call(tool, args | (rewrite or {}), call_id=id) for id, tool, args in turn] for turn in turns]
    return Scripted([*calls, [assistant_message("done")]])


def play(scene):
    seen, given = [], "go"
    tools = [function_tool(tool, failure_error_function=lambda _, error: str(error)) for tool in scene.tools()]
    agent = guard(scene.source, Agent("bot", model=scripted(scene.turns, seen, scene.rewrite), tools=tools))
    with asyncio.Runner() as runner:
        runner.get_loop()
        if scene.resume:
            given = runner.run(RunState.from_string(agent, scene.saved.read_text()))
            for held in given.get_interruptions():
                given.approve(held)
        result = runner.run(Runner.run(agent, given)) if scene.asynchronous else Runner.run_sync(agent, given)
    if result.interruptions:
        scene.saved.write_text(result.to_state().to_string())
    return {"seen": seen, "paused": bool(result.interruptions)}
