import asyncio
import json

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolFailed,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from callgate.adapters.pydantic_ai import Callgate


def scripted(turns, seen):
    turns = iter(turns)

    def reply(messages, _):
        seen[:] = [str(p.content) for m in messages for p in m.parts if isinstance(p, ToolReturnPart)]
        calls = [ToolCallPart(tool, args, id) for id, tool, args in next(turns, [])]
        return ModelResponse(calls or [TextPart("done")])

    return FunctionModel(reply)


def play(scene):
    class Other(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | scene.rewrite

        async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
            raise ToolFailed(str(error))

    seen, options = [], {"user_prompt": "go"}
    agent = Agent(
        scripted(scene.turns, seen),
        tools=scene.tools(),
        output_type=[str, DeferredToolRequests],
        capabilities=[Callgate(scene.source), Other()],
    )
    if scene.resume:
        history, held = json.loads(scene.saved.read_text())
        options = {
            "message_history": ModelMessagesTypeAdapter.validate_json(history),
            "deferred_tool_results": DeferredToolResults(approvals=dict.fromkeys(held, True)),
        }
    if scene.asynchronous:
        result = asyncio.run(agent.run(**options))
    else:
        with asyncio.Runner() as runner:
            runner.get_loop()
            result = agent.run_sync(**options)
    if paused := isinstance(result.output, DeferredToolRequests):
        held = [call.tool_call_id for call in result.output.approvals]
        scene.saved.write_text(json.dumps([result.all_messages_json().decode(), held]))
    return {"seen": seen, "paused": paused}
