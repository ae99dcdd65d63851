"""CrewAI: `crew = guard(gate, Crew(...))`. Its hooks fail open, so the guard goes round each tool's body."""

# CrewAI cannot be installed beside the other frameworks.
# mypy: disable-error-code="import-not-found"

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any, TypeVar

from callgate.adapters.bypasses import names_in, overrides, refuse_bypasses
from callgate.adapters.framework_call import Attachment, FrameworkCall, ReportedFailure, Source, Values, optional_in
from callgate.adapters.request_check import RequestCheck, checking
from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.client.run import logger
from callgate.errors import NotPermitted, UsageError, needs_extra
from callgate.log.protocol import run_now

with needs_extra("crewai"):
    from crewai import Agent, Crew
    from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
    from crewai.tools.base_tool import BaseTool, Tool
    from crewai.tools.tool_failure import ToolFailure, failure_from_exception
    from crewai.utilities.agent_utils import convert_tools_to_openai_schema
    from crewai.utilities.string_utils import sanitize_tool_name

Target = TypeVar("Target", bound=Crew | Agent)

_ATTACHMENT, _NAMES = "callgate", "callgate_names"

# CrewAI's functions for an answer, for a plan, and for more of a result that was already checked.
_RUN_NOTHING = ("structured_output", "create_reasoning_plan", "read_a_deferred_tool_result")

# `unsafe_allow` may name a setting, to leave unguarded the tools that it adds. These are their modules.
_ADDED_BY = {
    "multimodal": "crewai.tools.agent_tools.add_image_tool",
    "apps": "crewai_tools.tools.crewai_platform_tools",
    "mcps": "crewai.tools.mcp_",
    "memory": "crewai.tools.memory_tools",
    "artifacts": "crewai.artifacts",
    "skills": "crewai.skills",
}


def guard(source: Source, target: Target, *, unsafe_allow: Collection[str] = ()) -> Target:
    """Guard, in place, the tools of an agent, or of a crew's agents and tasks."""
    holders: list[Any] = [target]
    if isinstance(target, Crew):
        agents = [*target.agents, target.manager_agent, *(task.agent for task in target.tasks)]
        holders += [*filter(None, agents), *target.tasks]
    refuse_bypasses((found for holder in holders for found in _bypasses(holder)), unsafe_allow)
    _extend_crewai()
    for holder in holders:
        _private_attributes(holder)[_ATTACHMENT] = Attachment(source, names_in(unsafe_allow))
        if getattr(holder, "tools", None):
            holder.tools = [tool if _delegates(tool) else _GuardedTool(source, tool).tool for tool in holder.tools]
    return target


@cache
def _extend_crewai() -> None:
    """Wrap the steps for which CrewAI has no hook. For an agent that was not guarded they do what they did before."""
    # Whichever way an agent is started, this is the last step that adds to its tools.
    last_step = Agent._add_skill_loader_tool

    @wraps(last_step)
    def guarded_tools(agent: Any, *args: Any, **kwargs: Any) -> Any:
        tools = last_step(agent, *args, **kwargs)
        if attachment := _attachment_of(agent):
            refuse_bypasses(_overriding(tools), attachment.unsafe_allow)
            tools = [_guarded(attachment, tool) for tool in tools]
            _private_attributes(agent)[_NAMES] = {
                *_private_attributes(agent).get(_NAMES, ()),
                *convert_tools_to_openai_schema(tools)[1],
            }
            for model in filter(None, (agent.llm, agent.function_calling_llm)):
                _private_attributes(model)[_ATTACHMENT] = attachment
                _check_calls_of(model.__class__)
        return tools

    def keeping_attachment(copy: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(copy)
        def guarded_copy(holder: Any, *args: Any, **kwargs: Any) -> Any:
            copied = copy(holder, *args, **kwargs)
            if attachment := _private_attributes(holder).get(_ATTACHMENT):
                _private_attributes(copied)[_ATTACHMENT] = attachment
            return copied

        return guarded_copy

    Agent._add_skill_loader_tool = guarded_tools
    Agent.copy, Crew.copy = keeping_attachment(Agent.copy), keeping_attachment(Crew.copy)


@cache
def _check_calls_of(model: Any) -> None:
    """Wrap a class of model, since an instance may be shared with agents that are not guarded."""
    call, acall = model.call, model.acall

    @wraps(call)
    def checked_call(*args: Any, **kwargs: Any) -> Any:
        with checking(check) if (check := _check(args[0], kwargs)) else nullcontext():
            return call(*args, **kwargs)

    @wraps(acall)
    async def checked_acall(*args: Any, **kwargs: Any) -> Any:
        with checking(check) if (check := _check(args[0], kwargs)) else nullcontext():
            return await acall(*args, **kwargs)

    model.call, model.acall = checked_call, checked_acall


def _check(model: Any, arguments: Values) -> RequestCheck | None:
    if (agent := arguments.get("from_agent")) is None:  # CrewAI is summarizing or converting some text for an agent
        attachment = _private_attributes(model).get(_ATTACHMENT)
        return RequestCheck(None, attachment.unsafe_allow) if attachment else None
    if not (attachment := _attachment_of(agent)):
        return None
    answer = getattr(arguments.get("response_model"), "__name__", "")
    check = RequestCheck({*_private_attributes(agent).get(_NAMES, ()), *_RUN_NOTHING, answer}, attachment.unsafe_allow)
    check({"tools": arguments.get("tools")})  # a model of the user's own may make no HTTP request
    return check


def _private_attributes(holder: Any) -> Values:
    """Return the private attributes of a crew, an agent, a task or a model. CrewAI does not serialize them."""
    return getattr(holder, "__pydantic_private__", None) or {}


def _attachment_of(agent: Any) -> Attachment | None:
    """A crew makes its own manager once it is running, and that one is guarded as the crew is."""
    return _private_attributes(agent).get(_ATTACHMENT) or _private_attributes(getattr(agent, "crew", None)).get(
        _ATTACHMENT
    )


def _guarded(attachment: Attachment, tool: Any) -> Any:
    """Guard a tool that CrewAI or later code may have added to a task, unless it needs no guard or is allowed."""
    settings = [setting for setting, module in _ADDED_BY.items() if type(tool).__module__.startswith(module)]
    accepted = any(name in attachment.unsafe_allow for name in (tool.name, sanitize_tool_name(tool.name), *settings))
    return tool if accepted or _delegates(tool) or _guard_of(tool) else _GuardedTool(attachment.source, tool).tool


def _delegates(tool: object) -> bool:
    """Whether the tool only asks a coworker, which has no effect but that of the coworker's own tools."""
    return isinstance(tool, BaseAgentTool) and type(tool).__module__.startswith("crewai.")


def _guard_of(tool: Any) -> "_GuardedTool | None":
    owner = getattr(getattr(tool, "func", tool._run), "__self__", None)
    return owner if isinstance(owner, _GuardedTool) else None


class _GuardedTool:
    def __init__(self, source: Source, original: BaseTool) -> None:
        self._source = source
        earlier = _guard_of(original)
        self.original: BaseTool = earlier.original if earlier else original
        self._optional = optional_in(original.args_schema.model_json_schema().get("properties", {}))
        # A cache hit would skip the gate, also where a crew turns its cache on later.
        self.tool = original.model_copy(update={"cache_function": _never})
        if isinstance(self.original, Tool):
            self._body = self.original.func
            vars(self.tool).update(func=self.call, _arun=self.acall)
        else:
            self._body = self.original._run
            vars(self.tool).update(_run=self.call, _arun=self.acall)

    def call(self, /, **values: Any) -> Any:
        if inspect.iscoroutinefunction(self._body):
            return asyncio.run(self._perform(AWAITING, self._body, values))
        return run_now(self._perform(BLOCKING, self._body, values))

    async def acall(self, /, **values: Any) -> Any:
        has_own = type(self.original)._arun not in (BaseTool._arun, Tool._arun)
        return await self._perform(AWAITING, self.original._arun if has_own else self._body, values)

    async def _perform(self, mode: WaitMode, body: Callable[..., Any], values: Values) -> Any:
        try:
            call = FrameworkCall(self._source, sanitize_tool_name(self.original.name))  # CrewAI shows a tool no call id
        except UsageError as error:  # CrewAI would show it to the model, and to nobody else
            logger.error("%s did not run: %s", self.original.name, error)
            return ToolFailure(message=NotPermitted.text)
        try:
            if decorated := call.decorated(body):
                return await call.perform_decorated(mode, decorated, (), values)
            return await call.perform(mode, values, self._optional, lambda values: body(**values), _view)
        except Exception as error:
            # Returned, because CrewAI's text protocol starts a tool that raises twice more without asking the model.
            return ToolFailure(message=str(error), reason=failure_from_exception(error).reason)


def _never(*_: object) -> bool:
    return False


def _view(result: Any) -> Any:
    if isinstance(result, ToolFailure):
        raise ReportedFailure(result.as_agent_message())
    return result


def _bypasses(holder: Any) -> Iterator[tuple[str, str]]:
    """What acts without being offered to the model as a tool, and tools that cannot be guarded."""
    if getattr(holder, "a2a", None):
        yield "a2a", "hands work to remote agents without a tool call"
    if holder.cache if isinstance(holder, Crew) else getattr(getattr(holder, "tools_handler", None), "cache", None):
        yield "cache", "answers calls without a decision"
    if getattr(holder, "adapted_agent", False):
        yield holder.role, "is run by another framework"
    yield from _overriding(getattr(holder, "tools", None) or ())


def _overriding(tools: Iterable[Any]) -> Iterator[tuple[str, str]]:
    for tool in tools:
        if overrides(tool, "crewai", "run", "arun", "to_structured_tool"):
            yield tool.name, "overrides run, where only _run and _arun are guarded"
