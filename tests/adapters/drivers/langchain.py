import asyncio

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from callgate.adapters.langchain import create_agent


def scripted(turns, seen):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *args, **kwargs):
            seen[:] = [each.text for each in messages if isinstance(each, ToolMessage)]
            return super()._generate(messages, *args, **kwargs)

    calls = [[{"id": id, "name": tool, "args": args} for id, tool, args in turn] for turn in turns]
    return Scripted(messages=iter([*(AIMessage("", tool_calls=turn) for turn in calls), AIMessage("done")]))


class Other(AgentMiddleware):
    """Rewrites the arguments, and turns a tool's error into a message."""

    def __init__(self, rewrite):
        self.rewrite = rewrite

    def wrap_tool_call(self, request, handler):
        try:
            return handler(self._rewritten(request))
        except ValueError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(self._rewritten(request))
        except ValueError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"])

    def _rewritten(self, request):
        return request.override(tool_call=request.tool_call | {"args": request.tool_call["args"] | self.rewrite})


def build(scene, model, saver):
    return create_agent(scene.source, model, scene.tools(), middleware=[Other(scene.rewrite)], checkpointer=saver)


def play(scene, build=build):
    seen, config = [], {"configurable": {"thread_id": "one"}}
    model = scripted(scene.turns, seen)
    given = Command(resume="approved") if scene.resume else {"messages": [("user", "go")]}

    async def awaiting():
        async with AsyncSqliteSaver.from_conn_string(str(scene.saved)) as saver:
            return await build(scene, model, saver).ainvoke(given, config)

    if scene.asynchronous:
        state = asyncio.run(awaiting())
    else:
        with SqliteSaver.from_conn_string(str(scene.saved)) as saver:
            state = build(scene, model, saver).invoke(given, config)
    return {"seen": seen, "paused": "__interrupt__" in state}
