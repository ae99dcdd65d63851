"""The OpenAI Agents SDK: `agent = guard(gate, Agent(...))`."""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from callgate.adapters.bypasses import names_in, refuse_bypasses
from callgate.adapters.framework_call import Attachment, FrameworkCall, Source, Values, find_run
from callgate.adapters.request_check import RequestCheck, checking
from callgate.client.guard import start_in_thread
from callgate.client.modes import AWAITING
from callgate.client.run import Run
from callgate.errors import ApprovalPending, CallError, needs_extra

with needs_extra("openai-agents"):
    from agents import Agent, CustomTool, FunctionTool, Model, ModelBehaviorError, RunContextWrapper, ToolSearchTool
    from agents import tool as tool_module
    from agents.function_schema import function_schema
    from agents.run_internal import run_loop
    from agents.tool import (
        _DEFAULT_FAILURE_HANDLED_ATTR,
        get_function_tool_origin,
        maybe_invoke_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext
    from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])

_ATTACHMENT = "_callgate"
_UNGUARDED = "is a kind of tool that cannot be guarded"

# The function of the call that was claimed last, which the SDK is about to start.
_claimed: ContextVar[object] = ContextVar("callgate_claimed", default=None)


def guard(source: Source, agent: AnyAgent, *, unsafe_allow: Collection[str] = ()) -> AnyAgent:
    """Guard, in place, the tools of an agent and of every agent that it hands off to or uses as a tool."""
    team, attachment = _team(agent), Attachment(source, names_in(unsafe_allow))
    refuse_bypasses((found for member in team for found in _bypasses(member)), unsafe_allow)
    _extend_sdk()
    for member in team:
        vars(member)[_ATTACHMENT] = attachment
        member.tools = [_GuardedFunctionTool(attachment, t).tool if _is_function(t) else t for t in member.tools]
    return agent


@cache
def _extend_sdk() -> None:
    """The SDK has no hook for a turn's tools, a call to the model or a tool's thread, so those steps are wrapped.

    For an agent that was not guarded they do what they did before.
    """
    clone, get_all_tools, get_model = Agent.clone, Agent.get_all_tools, vars(run_loop)["get_model"]
    run_sync_tool = vars(tool_module)["run_sync_tool"]

    @wraps(clone)
    def guarded_clone(agent: Agent[Any], **changes: Any) -> Agent[Any]:
        """The SDK also runs a sandbox agent as a clone, to which it adds the sandbox's tools."""
        cloned = clone(agent, **changes)
        if attachment := _attachment_of(agent):
            vars(cloned)[_ATTACHMENT] = attachment
        return cloned

    @wraps(get_all_tools)
    async def guarded_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Any]:
        if not (attachment := _attachment_of(agent)):
            return await get_all_tools(agent, run_context)
        find_run(attachment.source)
        refuse_bypasses(_bypasses(agent), attachment.unsafe_allow)
        for member in _team(agent):  # it may have grown since `guard`
            if not _attachment_of(member):
                vars(member)[_ATTACHMENT] = attachment
        return [_guarded(attachment, tool) for tool in await get_all_tools(agent, run_context)]

    @wraps(get_model)
    def checked_model(agent: Agent[Any], run_config: Any) -> Any:
        model, attachment = get_model(agent, run_config), _attachment_of(agent)
        return _ModelProxy(model, attachment.unsafe_allow) if attachment else model

    def start_sync_tool(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is _claimed.get():
            return run_sync_tool(start_in_thread, function, *args, **kwargs)
        return run_sync_tool(function, *args, **kwargs)

    for owner, name, replacement in (
        (tool_module, "run_sync_tool", start_sync_tool),
        (Agent, "clone", guarded_clone),
        (Agent, "get_all_tools", guarded_tools),
        (run_loop, "get_model", checked_model),
    ):
        setattr(owner, name, replacement)


def _attachment_of(agent: Agent[Any]) -> Attachment | None:
    """An agent that was given a guarded tool is guarded as that tool is."""
    inherited = (guarded.attachment for guarded in map(_guard_of, agent.tools) if guarded)
    return vars(agent).get(_ATTACHMENT) or next(inherited, None)


def _guarded(attachment: Attachment, tool: Any) -> Any:
    """Guard a tool that a sandbox or later code may have added to a turn, unless it needs no guard or is allowed."""
    if _guard_of(tool) or _is_accepted(tool, attachment.unsafe_allow):
        return tool
    if isinstance(tool, CustomTool):
        return _GuardedCustomTool(attachment, tool).tool
    return _GuardedFunctionTool(attachment, tool).tool if _is_function(tool) else tool


def _is_accepted(tool: Any, unsafe_allow: Collection[str]) -> bool:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return tool.name in unsafe_allow or bool(origin and origin.mcp_server_name in unsafe_allow)


class _ModelProxy:
    """Stands in for a model, of whatever class, and checks the requests that it makes."""

    def __init__(self, model: Any, unsafe_allow: Collection[str]) -> None:
        self._checked_model, self._unsafe_allow = model, unsafe_allow

    def __getattribute__(self, name: str) -> Any:
        """The runner asks which kind of model it has, so `__class__` is the model's too."""
        if name in ("get_response", "stream_response", "_check", "_checked_model", "_unsafe_allow"):
            return object.__getattribute__(self, name)
        return getattr(self._checked_model, name)

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        with checking(self._check(args, kwargs)):
            return await self._checked_model.get_response(*args, **kwargs)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        check = self._check(args, kwargs)
        events = aiter(self._checked_model.stream_response(*args, **kwargs))
        try:
            while True:
                with checking(check):  # never across a yield, where the runner's own code goes on
                    event = await anext(events, None)
                if event is None:
                    return
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()

    def _check(self, args: tuple[Any, ...], kwargs: Values) -> RequestCheck:
        given = inspect.signature(Model.get_response).bind_partial(self, *args, **kwargs).arguments
        tools = given["tools"]
        unguarded = [t for t in tools if not (_guard_of(t) or _runs_nothing(t) or _is_accepted(t, self._unsafe_allow))]
        refuse_bypasses([(tool.name, _UNGUARDED) for tool in unguarded], ())
        names = {*(tool.name for tool in tools), *(handoff.tool_name for handoff in given["handoffs"])}
        return RequestCheck(names, self._unsafe_allow)


class _GuardedCustomTool:
    """A tool that takes one text, such as a sandbox's `apply_patch`. The gate sees `{"input": text}`."""

    def __init__(self, attachment: Attachment, original: CustomTool) -> None:
        self.attachment, self.original = attachment, original
        self._asked: dict[str, FrameworkCall] = {}
        self.tool = copy.copy(original)
        vars(self.tool).update(on_invoke_tool=self.call, runtime_needs_approval=lambda: self.held)

    async def held(self, ctx: RunContextWrapper[Any], text: str, given_id: str) -> bool:
        if await evaluate_needs_approval_setting(self.original.runtime_needs_approval(), ctx, text, given_id):
            return True
        call = self._asked.setdefault(given_id, FrameworkCall(self.attachment.source, self.original.name, given_id))
        with suppress(Exception):  # `call` meets the same fault, and answers it
            try:
                await call.ask({"input": text}, ())
            except ApprovalPending:
                del self._asked[given_id]
                return True
        return False

    async def call(self, ctx: ToolContext[Any], text: str) -> Any:
        async def body(values: Values) -> Any:
            result = self.original.on_invoke_tool(ctx, values["input"])
            return await result if inspect.isawaitable(result) else result

        call = FrameworkCall(self.attachment.source, self.original.name, ctx.tool_call_id)
        try:
            return await self._asked.pop(ctx.tool_call_id, call).perform(AWAITING, {"input": text}, (), body)
        except CallError as error:
            return str(error)


class _GuardedFunctionTool:
    def __init__(self, attachment: Attachment, original: Any) -> None:
        if earlier := _guard_of(original):
            original = earlier.original
        self.original: FunctionTool = original
        self.attachment, self._source = attachment, attachment.source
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
        self._asked: WeakKeyDictionary[Run, dict[str, FrameworkCall]] = WeakKeyDictionary()
        self.tool = copy.copy(original)
        self.tool.on_invoke_tool, self.tool.needs_approval = self.call, self.held

    async def held(self, ctx: RunContextWrapper[Any], params: Values, given_id: str) -> bool:
        """Return whether the call must wait for approval.

        The SDK can pause only here. A call that it later treats as approved is decided again in `call`.
        """
        text = json.dumps(params)
        if (await evaluate_function_tool_approval(self.original, ctx, text, given_id)).outcome != "invoke":
            return True
        call = FrameworkCall(self._source, self.original.qualified_name, given_id)
        call = self._asked.setdefault(call.run, {}).setdefault(given_id, call)
        with suppress(Exception):  # `call` meets the same fault, and answers it
            try:
                await self._route(call, ctx, text, only_ask=True)
            except ApprovalPending:
                del self._asked[call.run][given_id]
                return True
        return False

    async def call(self, ctx: ToolContext[Any], text: str) -> Any:
        call = FrameworkCall(self._source, self.original.qualified_name, ctx.tool_call_id)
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

    async def _route(self, call: FrameworkCall, ctx: Any, text: str, only_ask: bool) -> Any:
        if self._function is None:
            values = json.loads(text or "{}")
            if not isinstance(values, dict):
                raise ModelBehaviorError(f"the arguments of {call.name} are not a JSON object")

            async def body(values: Values) -> Any:
                return await self._invoke(ctx, json.dumps(values))

        else:
            parsed = self._parse(text, call.name)
            args = (*[ctx] * self._takes_context, *parsed.args)
            if decorated := call.decorated(self._function):
                if only_ask:
                    return await call.ask_decorated(decorated, args, parsed.kwargs)
                return await call.perform_decorated(AWAITING, decorated, args, parsed.kwargs)
            bound = self._signature.bind(*args, **parsed.kwargs)
            values = dict(list(bound.arguments.items())[self._takes_context :])

            async def body(values: Values) -> Any:
                bound.arguments.update(values)
                ready = replace(parsed, args=list(bound.args[self._takes_context :]), kwargs=bound.kwargs)
                ctx._function_tool_arguments = ready
                token = _claimed.set(self._function)
                try:
                    return await self._invoke(ctx, text)
                finally:
                    _claimed.reset(token)

        if only_ask:
            return await call.ask(values, self._optional)
        return await call.perform(AWAITING, values, self._optional, body)


def _takes_context(function: Any) -> bool:
    plain = function if inspect.isroutine(function) else function.__call__
    return function_schema(plain, use_docstring_info=False, strict_json_schema=False).takes_context


def _guard_of(tool: object) -> _GuardedFunctionTool | _GuardedCustomTool | None:
    owner = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return owner if isinstance(owner, _GuardedFunctionTool | _GuardedCustomTool) else None


def _is_function(tool: object) -> bool:
    """Whether this is a function tool. An agent used as a tool is not: only its own tools have effects."""
    return isinstance(tool, FunctionTool) and not isinstance(tool._agent_instance, Agent)


def _runs_nothing(tool: object) -> bool:
    return isinstance(tool, FunctionTool | ToolSearchTool) and not _is_function(tool)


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
        if not isinstance(tool, FunctionTool | CustomTool | ToolSearchTool):
            yield tool.name, _UNGUARDED
    for server in agent.mcp_servers:
        yield server.name, "is an MCP server, which only `callgate proxy` can guard"
    for handoff in agent.handoffs:
        if not isinstance(handoff, Agent) and not _target(handoff):
            yield handoff.tool_name, "hands off to an agent that cannot be known yet"
