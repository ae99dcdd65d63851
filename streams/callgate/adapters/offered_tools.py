"""Which tools the JSON body of a request to a model offers, in the formats of the providers' APIs.

An entry in a list of tools counts as run by the provider unless it is known to be a function that the client runs.
So a kind of tool that is newer than this module is refused, not missed.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# Members of a request that turn on a hosted tool without an entry in `tools`.
_SWITCHES = ("web_search_options", "search_parameters", "enable_search", "data_sources", "connectors")

# Types of tool whose calls come back to the client. Anthropic fixes the schemas of all but the first two.
_RUN_BY_CLIENT = ("function", "custom", "bash", "text_editor", "memory")

# Providers and frameworks have different names for one hosted tool, and `unsafe_allow` takes any of them.
_SYNONYMS = (
    {"web_search", "web_search_preview", "web_search_options", "search_parameters", "enable_search", "web"}
    | {"google_search", "google_search_retrieval", "browser_search", "nova_grounding"},
    {"web_fetch", "url_context"},
    {"code_execution", "code_interpreter", "nova_code_interpreter"},
    {"mcp", "mcp_server", "mcp_servers", "mcp_toolset", "hosted_mcp"},
    {"computer", "computer_use", "computer_use_preview", "computer_toolset"},
)


class OfferedTool(NamedTuple):
    name: str
    type: str

    @property
    def kind(self) -> str:
        """The type without a router's prefix and without the date of its version."""
        return re.sub(r"_\d{4}_?\d\d_?\d\d$", "", self.type.rpartition(":")[2])

    @property
    def is_hosted(self) -> bool:
        return self.kind not in _RUN_BY_CLIENT

    @property
    def names(self) -> set[str]:
        """Every name by which `unsafe_allow` may accept it."""
        return {self.name, self.type, self.kind}.union(*(each for each in _SYNONYMS if self.kind in each))


def offered_in(body: Mapping[str, Any]) -> Iterator[OfferedTool]:
    """Yield the tools that a request offers. Tool search is left out, because it finds only tools that are listed."""
    return (tool for tool in _all_in(body) if not tool.kind.startswith("tool_search"))


def _all_in(body: Mapping[str, Any]) -> Iterator[OfferedTool]:
    for tools in (body.get("tools"), body.get("functions"), _object(body.get("toolConfig")).get("tools")):
        yield from _listed(tools)
    for server in _objects(body.get("mcp_servers")):
        yield OfferedTool(str(server.get("name") or "mcp_servers"), "mcp_servers")
    for switch in _SWITCHES:
        if body.get(switch) not in (None, False, []) and _object(body[switch]).get("mode") != "off":
            yield OfferedTool(switch, switch)
    if any(each.get("id") == "web" and each.get("enabled", True) for each in _objects(body.get("plugins"))):
        yield OfferedTool("web", "web")
    if "id" in _object(body.get("prompt")) and "tools" not in body:
        yield OfferedTool("prompt", "prompt")  # a stored prompt brings its own tools, which the request does not show
    # A conversation can add tools too. Its functions may be those of an earlier agent, and nothing runs those.
    yield from (tool for tool in _added_in_conversation(body) if tool.is_hosted)


def _added_in_conversation(body: Mapping[str, Any]) -> Iterator[OfferedTool]:
    for item in _objects(body.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            yield from _listed(item.get("tools"))
    for message in _objects(body.get("messages")):
        for block in _objects(message.get("content")):
            if block.get("type") == "tool_addition":
                yield from _listed(_object(block.get("tool")).get("definition"))


def _listed(tools: object) -> Iterator[OfferedTool]:
    for tool in _objects(tools):
        if tool.get("type") == "namespace":
            yield from _listed(tool.get("tools"))
        elif tool.get("type") or "name" in tool:
            type = str(tool.get("type") or "function")
            name = tool.get("name") or _object(tool.get(type)).get("name")
            yield OfferedTool(str(name or tool.get("server_label") or tool.get("mcp_server_name") or type), type)
        else:
            yield from _keyed(tool)


def _keyed(tool: Mapping[str, Any]) -> Iterator[OfferedTool]:
    """Gemini and Bedrock give a tool's type as a key."""
    for key, value in tool.items():
        type = re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
        if type in ("function_declarations", "tool_spec"):
            yield from (OfferedTool(str(each.get("name")), "function") for each in _objects(value))
        elif type != "cache_point" and value is not None:
            name = str(_object(value).get("name") or type)
            yield OfferedTool(name, name)


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _objects(value: object) -> list[Mapping[str, Any]]:
    return [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, Mapping)]
