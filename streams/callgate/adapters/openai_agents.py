"""The OpenAI Agents SDK: `agent = guard(gate, Agent(...))`."""

import copy
import inspect
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from callgate.adapters.shared import Call, Source, Values, find_run, refuse_bypasses
from callgate.client.modes import AWAITING
from callgate.client.run import Run
from callgate.errors import ApprovalPending, CallError, needs_extra

with needs_extra("openai-agents"):
    from agents import Agent, FunctionTool, ModelBehaviorError, RunContextWrapper, ToolSearchTool
    from agents.function_schema import function_schema
    from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, maybe_invoke_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])


def guard(source: Source, agent: AnyAgent, *, unsafe_allow: Collection[str] = ()) -> AnyAgent:
    """Guard, in place, the tools of an agent and of every agent that it hands off to or uses as a tool."""
    team = _team(agent)
    refuse_bypasses((found for member in team for found in _bypasses(member)), unsafe_allow)
    for member in team:
        member.tools = [_Guarded(source, t, unsafe_allow).tool if _is_function(t) else t for t in member.tools]
    return agent


class _Guarded:
    def __init__(self, source: Source, original: Any, unsafe_allow: Collection[str]) -> None:
        if earlier := _guard_of(original):
            original = earlier.original
        self.original: FunctionTool = original
        self._source, self._unsafe_allow = source, unsafe_allow
        # Beneath the layer that turns an exception into an ordinary string.
        self._invoke = getattr(original.on_invoke_tool, "_invoke_tool_impl", original.on_invoke_tool)
        self._function = getattr(original, "__wrapped__", None)
        self._optional: set[str] = set()
        if self._function:
            # The SDK's own parser, so that no validator runs after the decision.
            self._parse = original.on_invoke_tool.prepare_arguments("{}", original.name).owner
            self._signature = inspect.signature(self._function)
            self._takes_context = _takes_context(self._function)
            self._optional = {key for key, each in self._signature.parameters.items() if each.default is None}
        self._asked: WeakKeyDictionary[Run, dict[str, Call]] = WeakKeyDictionary()
        self.tool = copy.copy(original)
        self.tool.on_invoke_tool, self.tool.needs_approval, self.tool.is_enabled = self.call, self.held, self.enabled

    async def enabled(self, ctx: RunContextWrapper[Any], agent: Any) -> bool:
        """The SDK asks before each turn, which is when a clone's or a late tool can be caught."""
        find_run(self._source)
        if next(filter(None, map(_guard_of, agent.tools)), self) is self:
            late = [(t.name, "was added after guard()") for t in agent.tools if _is_function(t) and not _guard_of(t)]
            refuse_bypasses([*late, *_bypasses(agent)], self._unsafe_allow)
        return await evaluate_needs_approval_setting(self.original.is_enabled, ctx, agent)

    async def held(self, ctx: RunContextWrapper[Any], params: Values, given_id: str) -> bool:
        """The SDK can pause only here. What it then calls approved is decided again in `call`."""
        text = json.dumps(params)
        if (await evaluate_function_tool_approval(self.original, ctx, text, given_id)).outcome != "invoke":
            return True
        call = Call(self._source, self.original.qualified_name, given_id)
        call = self._asked.setdefault(call.run, {}).setdefault(given_id, call)
        with suppress(Exception):  # `call` meets the same fault, and answers it
            try:
                await self._route(call, ctx, text, only_ask=True)
            except ApprovalPending:
                del self._asked[call.run][given_id]
                return True
        return False

    async def call(self, ctx: ToolContext[Any], text: str) -> Any:
        call = Call(self._source, self.original.qualified_name, ctx.tool_call_id)
        call = self._asked.get(call.run, {}).pop(ctx.tool_call_id, call)
        try:
            return await self._route(call, ctx, text, only_ask=False)
        except CallError as error:
            setattr(ctx, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # the text need not fit the tool's output schema
            return str(error)
        except Exception as error:
            explain = maybe_invoke_function_tool_failure_error_function
            if (message := await explain(function_tool=self.original, context=ctx, error=error)) is None:
                raise
            return message

    async def _route(self, call: Call, ctx: Any, text: str, only_ask: bool) -> Any:
        if self._function is None:
            values = json.loads(text or "{}")
            if not isinstance(values, dict):
                raise ModelBehaviorError(f"the arguments of {call.name} are not a JSON object")

            async def body(values: Values) -> Any:
                return await self._invoke(ctx, json.dumps(values))

        else:
            parsed = self._parse(text, call.name)
            args = (*[ctx] * self._takes_context, *parsed.args)
            if own := call.own(self._function):
                if only_ask:
                    return await call.ask_own(own, args, parsed.kwargs)
                return await call.perform_own(AWAITING, own, args, parsed.kwargs)
            bound = self._signature.bind(*args, **parsed.kwargs)
            values = dict(list(bound.arguments.items())[self._takes_context :])

            async def body(values: Values) -> Any:
                bound.arguments.update(values)
                ready = replace(parsed, args=list(bound.args[self._takes_context :]), kwargs=bound.kwargs)
                ctx._function_tool_arguments = ready
                return await self._invoke(ctx, text)

        if only_ask:
            return await call.ask(values, self._optional)
        return await call.perform(AWAITING, values, self._optional, body)


def _takes_context(function: Any) -> bool:
    plain = function if inspect.isroutine(function) else function.__call__
    return function_schema(plain, use_docstring_info=False, strict_json_schema=False).takes_context


def _guard_of(tool: object) -> _Guarded | None:
    owner = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return owner if isinstance(owner, _Guarded) else None


def _is_function(tool: object) -> bool:
    """An agent used as a tool has no effect but that of its own tools."""
    return isinstance(tool, FunctionTool) and not isinstance(tool._agent_instance, Agent)


def _target(handoff: Any) -> Any:
    return handoff if isinstance(handoff, Agent) else handoff._agent_ref and handoff._agent_ref()


def _team(first: Agent[Any]) -> list[Agent[Any]]:
    team = [first]
    for member in team:
        for other in [*map(_target, member.handoffs), *(getattr(t, "_agent_instance", None) for t in member.tools)]:
            if isinstance(other, Agent) and not any(other is known for known in team):
                team.append(other)
    return team


def _bypasses(agent: Agent[Any]) -> Iterator[tuple[str, str]]:
    for tool in agent.tools:
        if not isinstance(tool, FunctionTool | ToolSearchTool):
            yield tool.name, "is not a function tool"
    for server in agent.mcp_servers:
        yield server.name, "is an MCP server, which only `callgate proxy` can guard"
    for handoff in agent.handoffs:
        if not isinstance(handoff, Agent) and not _target(handoff):
            yield handoff.tool_name, "hands off to an agent that cannot be known yet"
