"""Takes a framework's tool call through the guard.

An adapter makes a `FrameworkCall` for each call and awaits `perform`, with the validated arguments and the tool's body.
A framework that can pause only before a call starts uses `ask` first.
"""

import copy
import dataclasses
import inspect
import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr

from callgate.adapters.request_check import checking
from callgate.client.gate import Gate
from callgate.client.guard import MaskedResult
from callgate.client.modes import AWAITING, WaitMode
from callgate.client.results import as_json
from callgate.client.run import Run, logger
from callgate.client.signature import encode_arguments
from callgate.client.tools import GuardedFunction, invoke
from callgate.errors import NotPermitted, UsageError

# A gate stands for whichever of its runs the caller is inside.
Source = Gate | Run
Values = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Attachment:
    """The arguments of an adapter's `guard`. They are kept on the agent, for tools that it gets while it runs."""

    source: Source
    unsafe_allow: Collection[str]

    def __deepcopy__(self, _: object) -> "Attachment":
        return self  # a copy of an agent belongs to the same gate


class ReportedFailure(Exception):
    """A tool returned its framework's way of saying that it failed."""


class DecoratedTool(NamedTuple):
    """A `@gate.tool`, with its `self` if it is a method."""

    tool: GuardedFunction
    bound: tuple[Any, ...]


def find_run(source: Source) -> Run:
    if isinstance(source, Run):
        return source
    try:
        return source.current_run()
    except UsageError:
        raise UsageError(
            "a guarded agent was started outside a run: start it inside `with gate.run(...)`, "
            "or attach the run itself in place of the gate"
        ) from None


def optional_in(properties: Mapping[str, Any]) -> set[str]:
    """The parameters whose default is None, by their JSON schemas."""
    return {key for key, each in properties.items() if isinstance(each, dict) and each.get("default", 0) is None}


class FrameworkCall:
    """One call that a framework is about to make.

    Providers reuse ids, so the gate's id is the framework's with a digest of the turn and the content. `turn` is the
    same whenever the framework comes back to this call, and differs when the model asks anew. Without one the call
    is new, unless it repeats a held one.
    """

    def __init__(self, source: Source, name: str, given_id: str | None = None, turn: str | None = None) -> None:
        self.run, self.name, self.id = find_run(source), name, ""
        self._given_id, self._turn = given_id or "call", turn or os.urandom(8).hex()

    def decorated(self, function: object) -> DecoratedTool | None:
        """Return the function's `@gate.tool`, if it is one. That guards itself, and must not be guarded twice."""
        plain, bound = (function.__func__, (function.__self__,)) if inspect.ismethod(function) else (function, ())
        tool = self.run.gate.find_tool(plain) if inspect.isfunction(plain) else None
        return DecoratedTool(tool, bound) if tool else None

    async def ask(self, values: Values, optional: Collection[str]) -> None:
        """Raise if the call could not run now. Nothing is claimed."""
        await self._ask(self.name, _encode(values, optional))

    async def ask_decorated(self, decorated: DecoratedTool, args: tuple[Any, ...], kwargs: Values) -> None:
        await self._ask(decorated.tool.name, decorated.tool.signature.split(decorated.bound + args, kwargs)[0])

    async def perform_decorated(
        self, mode: WaitMode, decorated: DecoratedTool, args: tuple[Any, ...], kwargs: Values
    ) -> Any:
        encoded, injected = decorated.tool.signature.split(decorated.bound + args, kwargs)
        with checking(None):
            return await self.run.call_function(
                mode, decorated.tool, encoded, injected, self._identify(decorated.tool.name, encoded)
            )

    async def perform(
        self,
        mode: WaitMode,
        values: Values,
        optional: Collection[str],
        body: Callable[[Values], Any],
        view: Callable[[Any], Any] = lambda result: result,
    ) -> Any:
        """Guard `body`, which takes the values that the framework has validated. Raises a CallError as the guard does.

        `view` gives the part of a result that the model will see, or raises ReportedFailure. The result comes back
        whole only if nothing in it was masked.
        """
        # Validating the decided bytes again could change them, so the tool gets the private copy that they encode.
        values = copy.deepcopy(values)
        returned, started = [], False

        async def run_body() -> Any:
            nonlocal started
            started = True
            with checking(None):  # what a tool asks of a model is part of the call that was decided
                returned.append(await invoke(mode, partial(body, values)))
            shown = view(returned[0])
            if shown is returned[0]:
                returned.clear()  # the guard's own copy counts: it reads an iterator to its end
            return shown

        def prepare(decided: bytes) -> Callable[[], Awaitable[Any]]:
            if decided != encoded:
                raise ValueError("the gate decided other arguments")
            return run_body

        try:
            encoded = _encode(values, optional)
            result = await self.run.through(mode, self.name, encoded, prepare, self._identify(self.name, encoded))
        except ReportedFailure:
            if not returned:
                raise
            return returned[0]
        except UsageError as error:
            if started:
                raise
            # A framework would show this text to the model.
            logger.error("%s did not run: %s", self.name, error)
            raise NotPermitted(self.run.id, self.id) from error
        if isinstance(result, MaskedResult):
            return result.value
        return returned[0] if returned else result

    async def _ask(self, name: str, encoded: bytes) -> None:
        guard = await self.run.open(AWAITING)
        await guard.ask(AWAITING, name, encoded, self._identify(name, encoded), self.run.wait)

    def _identify(self, name: str, encoded: bytes) -> str:
        digest = sha256(ascii((self._given_id, self._turn, name)).encode() + encoded).hexdigest()
        self.id = f"{ascii(self._given_id[:128])[1:-1][:128]}.{digest[:16]}"
        return self.id


def _encode(values: Values, optional: Collection[str]) -> bytes:
    """As for a `@gate.tool`, None where None is the default means "not given"."""
    given = {key: value for key, value in values.items() if value is not None or key not in optional}
    return encode_arguments(_plain(given))


def _plain(value: Any) -> Any:
    """Convert a value to plain data, in the same order in every process. Its own serializers might hide part of it."""
    match value:
        case RootModel():
            return _plain(value.root)
        case BaseModel():
            return _plain(dict(iter(value)))
        case Secret() | SecretStr() | SecretBytes():
            return _plain(value.get_secret_value())
        case Mapping():
            return {key: _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
        case set() | frozenset():
            return sorted(map(_plain, value), key=as_json)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
