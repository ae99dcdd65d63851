"""CrewAI: `crew = guard(gate, Crew(...))`. Its hooks fail open, so the guard goes round each tool's body."""

# CrewAI cannot be installed beside the other frameworks.
# mypy: disable-error-code="import-not-found"

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from callgate.adapters.shared import Call, ReportedFailure, Source, Values, optional_in, overrides, refuse_bypasses
from callgate.client.modes import AWAITING, BLOCKING, Mode
from callgate.client.run import logger
from callgate.errors import NotPermitted, UsageError, needs_extra
from callgate.log.protocol import run_now

with needs_extra("crewai"):
    from crewai import Agent, Crew
    from crewai.tools.base_tool import BaseTool, Tool
    from crewai.tools.tool_failure import ToolFailure, failure_from_exception
    from crewai.utilities.string_utils import sanitize_tool_name

Target = TypeVar("Target", bound=Crew | Agent)

# Settings for which CrewAI adds tools of its own once it is running.
_ADD_TOOLS = ("allow_code_execution", "multimodal", "apps", "mcps", "memory", "artifacts", "skills", "a2a")


def guard(source: Source, target: Target, *, unsafe_allow: Collection[str] = ()) -> Target:
    """Guard, in place, the tools of an agent, or of a crew's agents and tasks."""
    holders: list[Any] = [target]
    if isinstance(target, Crew):
        agents = [*target.agents, target.manager_agent, *(task.agent for task in target.tasks)]
        holders += [*filter(None, agents), *target.tasks]
    refuse_bypasses((found for holder in holders for found in _bypasses(holder)), unsafe_allow)
    for holder in holders:
        if getattr(holder, "tools", None):
            holder.tools = [_Guarded(source, tool).tool for tool in holder.tools]
    return target


class _Guarded:
    def __init__(self, source: Source, original: BaseTool) -> None:
        self._source = source
        earlier = getattr(getattr(original, "func", original._run), "__self__", None)
        self.original: BaseTool = earlier.original if isinstance(earlier, _Guarded) else original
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

    async def _perform(self, mode: Mode, body: Callable[..., Any], values: Values) -> Any:
        try:
            call = Call(self._source, sanitize_tool_name(self.original.name))  # CrewAI shows a tool no call id
        except UsageError as error:  # CrewAI would show it to the model, and to nobody else
            logger.error("%s did not run: %s", self.original.name, error)
            return ToolFailure(message=NotPermitted.text)
        try:
            if own := call.own(body):
                return await call.perform_own(mode, own, (), values)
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
    for setting in _ADD_TOOLS:
        if getattr(holder, setting, None):
            yield setting, "makes CrewAI add tools of its own"
    if holder.cache if isinstance(holder, Crew) else getattr(getattr(holder, "tools_handler", None), "cache", None):
        yield "cache", "answers calls without a decision"
    for setting in ("llm", "function_calling_llm", "manager_llm"):
        for name in getattr(getattr(holder, setting, None), "builtin_tools", None) or ():
            yield str(name), "is run by the model's provider"
    if getattr(holder, "adapted_agent", False):
        yield holder.role, "is run by another framework"
    for tool in getattr(holder, "tools", None) or ():
        if overrides(tool, "crewai", "run", "arun", "to_structured_tool"):
            yield tool.name, "overrides run, where only _run and _arun are guarded"
