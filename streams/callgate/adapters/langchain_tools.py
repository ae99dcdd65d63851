"""A LangChain tool with the guard between its validation and its body."""

from collections.abc import Awaitable, Callable
from dataclasses import fields
from functools import partial, wraps
from inspect import signature
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.prebuilt.tool_node import _get_all_injected_args
from langgraph.types import Command

from callgate.adapters.framework_call import FrameworkCall, ReportedFailure, Values, optional_in
from callgate.client.modes import AWAITING, BLOCKING, WaitMode
from callgate.errors import CallError, ResultWithheld
from callgate.log.protocol import run_now

Perform = Callable[[tuple[Any, ...], Values], Awaitable[Any]]


class Attempt:
    """`tool` stands in for the original in one call. A refusal is its result, so that no error handler rewords it."""

    def __init__(self, call: FrameworkCall, original: BaseTool, given_id: str | None) -> None:
        self._call, self._original, self._given_id = call, original, given_id or ""
        self._has_artifact = original.response_format == "content_and_artifact"
        self.error: CallError | None = None
        self.tool = original.model_copy()
        for mode, field, method in ((BLOCKING, "func", "_run"), (AWAITING, "coroutine", "_arun")):
            if decorated := call.decorated(function := getattr(original, field, None)):
                self._replace(mode, field, function, partial(call.perform_decorated, mode, decorated))
            elif decorated := call.decorated(body := getattr(original, method)):
                self._replace(mode, method, body, partial(call.perform_decorated, mode, decorated))
            elif getattr(type(original), method) is not BaseTool._arun:  # that one only calls the guarded _run
                self._replace(mode, method, body, partial(self._perform, mode, body))

    def _replace(self, mode: WaitMode, name: str, function: Any, perform: Perform) -> None:
        # LangChain reads the signature to choose what it injects.
        @wraps(function)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            try:
                result = await perform(args, kwargs)
                if any(map(_was_command, result if isinstance(result, list) else [result])):
                    raise ResultWithheld(self._call.run.id, self._call.id)
            except CallError as error:
                self.error = error
                result = ToolMessage(str(error), tool_call_id=self._given_id, name=self._call.name, status="error")
            return (result, None) if self._has_artifact and not isinstance(result, tuple) else result

        @wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            return run_now(awaiting(*args, **kwargs))

        vars(self.tool)[name] = blocking if mode is BLOCKING else awaiting

    async def _perform(self, mode: WaitMode, body: Callable[..., Any], args: tuple[Any, ...], kwargs: Values) -> Any:
        tool = self._original
        # Exactly the names under which the framework overwrites whatever the model sent.
        hidden = {*_get_all_injected_args(tool).all_injected_keys, _get_runnable_config_param(body)}
        hidden |= {"run_manager"} & signature(body).parameters.keys()
        injected = {key: value for key, value in kwargs.items() if key in hidden}
        positional = dict(zip(list(tool.args)[: len(args)], args, strict=True))
        values = positional | {key: value for key, value in kwargs.items() if key not in hidden}

        def start(values: Values) -> Any:
            return body(*[values.pop(key) for key in positional], **values, **injected)

        return await self._call.perform(mode, values, optional_in(tool.args), start, self._view)

    def _view(self, result: Any) -> Any:
        if self._has_artifact and isinstance(result, tuple):
            result = result[0]
        if not isinstance(result, ToolMessage):
            return result
        if result.status == "error":
            raise ReportedFailure(result.content)
        return result.content


def _was_command(result: object) -> bool:
    """Whether the result is a masked Command. As a message, it would show the model the graph's private state."""
    return isinstance(result, dict) and result.keys() == {field.name for field in fields(Command)}
