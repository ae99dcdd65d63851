"""Asks a server for its tools, and computes the digest that pins each definition."""

import asyncio
import json
from collections.abc import Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal

from callgate.errors import UsageError
from callgate.mcp import jsonrpc
from callgate.mcp.jsonrpc import RESERVED, Message, make, mapping, own_id
from callgate.mcp.upstream import Deliver, ServerFailed, Upstream
from callgate.mcp.upstream_stdio import StdioServer
from callgate.records.payload import loads

if TYPE_CHECKING:
    from callgate.authoring.propose import ToolDescription

Definition = dict[str, Any]

MAX_PAGES = 1000
TIMEOUT = 120.0

# These never reach a model, and one server words them differently for different revisions of the protocol.
_UNPINNED = ("_meta", "execution", "icons")
_IDENTITY = {"name": "callgate", "version": "1"}
_ADVICE = {
    **dict.fromkeys((401, 403), "give it a token, as in --header 'Authorization: Bearer ${TOKEN}'"),
    **dict.fromkeys((404, 405), "give its whole streamable HTTP address, which often ends in /mcp"),
}


class ListRefused(ServerFailed):
    def __init__(self, response: Message) -> None:
        super().__init__(f"the server did not list its tools: {mapping(response.value.get('error')).get('message')}")
        self.response = response


def pin_of(definition: Definition) -> str:
    pinned = {key: value for key, value in definition.items() if key not in _UNPINNED and value is not None}
    return "sha256:" + sha256(json.dumps(pinned, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def is_definition(value: Any) -> bool:
    return isinstance(mapping(value).get("name"), str)


def upstream_for(
    command: list[str] | None,
    url: str | None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Upstream:
    """Return an unopened connection to the server. `env` adds to this process's environment."""
    if bool(command) == bool(url):
        raise UsageError("name the server: either its command after --, or its address with --url")
    if command:
        return StdioServer(command, env)
    import httpx

    from callgate.mcp.upstream_http import HttpServer

    try:
        address = httpx.URL(str(url))
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise UsageError("a server's address is a URL that starts with https:// or http://")
    return HttpServer(str(url), headers)


async def all_pages(server: Upstream, meta: dict[str, Any], deliver: Deliver) -> list[Definition]:
    """Return the definitions on every page of the list. `meta` describes the client, for a stateless request."""
    found: list[Definition] = []
    params: dict[str, Any] = {"_meta": meta} if meta else {}
    for _ in range(MAX_PAGES):
        response = await server.request(make(id=own_id(), method="tools/list", params=params), deliver)
        if not isinstance(tools := response.result.get("tools"), list):
            raise ListRefused(response)
        found += filter(is_definition, tools)
        if not response.result.get("nextCursor"):
            return found
        params = params | {"cursor": loads(response.part("result", "nextCursor"))}
    raise ServerFailed(f"the server's list of tools has more than {MAX_PAGES} pages")


def list_tools(
    command: list[str] | None,
    url: str | None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> list[Definition]:
    """Start or reach a server, and give its tools' definitions as it sent them. No tool is called."""
    try:
        return asyncio.run(_list_tools(upstream_for(command, url, env, headers)))
    except ServerFailed as failure:
        advice = _ADVICE.get(failure.status, "check that the server works by itself")
        raise UsageError(f"{failure}; {advice}") from None
    except TimeoutError:
        raise UsageError(f"the server gave no list within {TIMEOUT:g} s; check that it speaks MCP") from None


async def _list_tools(server: Upstream) -> list[Definition]:
    try:
        async with asyncio.timeout(TIMEOUT):
            return await all_pages(server, await _handshake(server), server.unsolicited)
    finally:
        await server.close()


async def _handshake(server: Upstream) -> dict[str, Any]:
    """Try the handshake, and return the `_meta` that later requests need, which is empty if it succeeded.

    The handshake is tried first, because an old server may never answer a request that comes before it.
    """
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _IDENTITY}
    response = await server.request(make(id=own_id(), method="initialize", params=hello), server.unsolicited)
    if "result" in response.value:
        await server.tell(make(method="notifications/initialized"))
        return {}
    about = {"protocolVersion": jsonrpc.STATELESS, "clientCapabilities": {}, "clientInfo": _IDENTITY}
    return {RESERVED + key: value for key, value in about.items()}


def sketches(
    command: list[str] | None,
    url: str | None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> "list[ToolDescription]":
    """Describe a server's tools for `policy propose`."""
    from callgate.authoring.propose import ToolDescription

    return [
        ToolDescription(
            name=tool["name"],
            description=str(tool.get("description") or ""),
            schema=mapping(tool.get("inputSchema")),
            effect=_hinted_effect(mapping(tool.get("annotations"))),
            pin=pin_of(tool),
        )
        for tool in list_tools(command, url, env, headers)
    ]


def _hinted_effect(hints: dict[str, Any]) -> Literal["read", "write", "destructive"] | None:
    """Return the effect that a tool's annotations state, or None if they state none or contradict each other.

    A tool that writes and does not say how is destructive, which is the protocol's default.
    """
    read_only, destructive = hints.get("readOnlyHint"), hints.get("destructiveHint")
    if read_only is True:
        return None if destructive is True else "read"
    if destructive is False:
        return "write"
    return "destructive" if destructive is True or read_only is False else None
