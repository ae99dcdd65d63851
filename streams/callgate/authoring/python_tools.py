"""Finds and describes the tools in Python code, for a draft policy. This imports their module, which runs its code."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from callgate.authoring.propose import ToolDescription
from callgate.client.gate import Gate
from callgate.client.tools import GuardedFunction
from callgate.errors import UsageError

# Where frameworks keep the schema that the model sees: LangChain, the OpenAI Agents SDK, CrewAI and Pydantic AI.
_SCHEMAS = ("tool_call_schema", "params_json_schema", "args_schema", "function_schema")


def describe_tools_at(target: str) -> list[ToolDescription]:
    """`target` is FILE.py or MODULE, with `:NAME` to pick a gate, a tool or a list of tools from it."""
    location, colon, attribute = target.rpartition(":")
    if not colon or not attribute.isidentifier():
        location, attribute = target, ""
    module = _imported(location)
    if attribute and not hasattr(module, attribute):
        raise UsageError(f"{location} has no {attribute}")
    found = describe_tools(getattr(module, attribute) if attribute else module)
    if not found:
        raise UsageError(f"{target} has no tools: name a gate, a function or a list of tools, as in {location}:tools")
    return found


def describe_tools(tools: Any) -> list[ToolDescription]:
    """Describe the tools of a gate or a module, a function, a framework's tool, or a collection of those."""
    found: dict[str, ToolDescription] = {}
    for description in _descriptions(tools):
        found.setdefault(description.name, description)
    return list(found.values())


def _descriptions(thing: Any) -> Iterator[ToolDescription]:
    if isinstance(thing, ModuleType):
        thing = _tools_in(thing)
    if isinstance(thing, Gate):
        thing = list(thing.tools.values())
    if isinstance(thing, GuardedFunction):
        yield ToolDescription(thing.name, thing.description, thing.signature.schema)
    elif isinstance(thing, list | tuple | dict):
        for each in thing.values() if isinstance(thing, dict) else thing:
            yield from _descriptions(each)
    elif _is_tool_object(thing):
        schema: Any = next(filter(None, (getattr(thing, name, None) for name in _SCHEMAS)), {})
        if not isinstance(schema, dict):
            schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.json_schema
        yield ToolDescription(thing.name, getattr(thing, "description", None) or "", schema)
    elif inspect.isroutine(thing):
        guarded = (gate.find_tool(thing) for gate in _gates(sys.modules.get(thing.__module__)))
        yield from _descriptions(next(filter(None, guarded), None) or GuardedFunction(thing, thing.__name__, ()))
    else:
        raise UsageError(f"a {type(thing).__name__} is not a tool: name a gate, a function or a list of tools")


def _gates(module: ModuleType | None) -> list[Gate]:
    return [each for each in vars(module).values() if isinstance(each, Gate)] if module else []


def _is_tool_object(thing: Any) -> bool:
    return isinstance(getattr(thing, "name", None), str) and any(hasattr(thing, name) for name in _SCHEMAS)


def _tools_in(module: ModuleType) -> list[Any]:
    """Plain functions count only where nothing is marked as a tool."""
    public = [each for name, each in vars(module).items() if not name.startswith("_") and name != "main"]
    marked = [*(gate for gate in _gates(module) if gate.tools), *filter(_is_tool_object, public)]
    return marked or [each for each in public if inspect.isfunction(each) and each.__module__ == module.__name__]


def _imported(location: str) -> ModuleType:
    path, module = Path(location), None
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise UsageError(f"there is no file {location}")
    sys.path[:0] = [str(path.absolute().parent), ""] if is_file else [""]
    try:
        with redirect_stdout(sys.stderr):  # the draft is what goes to standard output
            if not is_file:
                return import_module(location)
            spec = spec_from_file_location(f"_tools_of_{path.stem}", path)
            assert spec and spec.loader
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    except (Exception, SystemExit) as error:
        # A script that goes on to start a run stops there, for want of the very policy that is being drafted.
        if module and _gates(module) and isinstance(error, UsageError) and "cannot read" in str(error):
            return module
        raise UsageError(f"importing {location} failed: {type(error).__name__}: {error}") from None
