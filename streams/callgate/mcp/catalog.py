"""Decides which of a server's tools a caller sees, and blocks a tool whose definition is not the pinned one."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from callgate.client.credentials import write_secret
from callgate.mcp import jsonrpc, rawjson
from callgate.mcp.host.setup import Setup
from callgate.mcp.jsonrpc import RESERVED, Message, mapping
from callgate.mcp.tool_listing import Definition, all_pages, is_definition, pin_of
from callgate.mcp.upstream import Deliver, Upstream
from callgate.policy.policy import Policy

FRESH_FOR = 30.0

logger = logging.getLogger("callgate")


@dataclass(frozen=True)
class CatalogEntry:
    definition: Definition = field(default_factory=dict)
    fault: str = ""  # why it must not be called, whatever the policy says
    visible: bool = False
    timeout: float = 300


_NOT_OFFERED = CatalogEntry(fault="not offered by the server")


class Catalog:
    def __init__(self, setup: Setup, principal: str, server: Upstream, prefix: str) -> None:
        self._setup, self._principal, self._server, self.prefix = setup, principal, server, prefix
        self._entries: dict[str, CatalogEntry] = {}
        self._changes = 0
        self._fresh = (0.0, -1, -1)  # until when, and for which connection and count of changes
        self._refreshing = asyncio.Lock()
        self._reported: set[str] = set()

    def outdate(self) -> None:
        self._changes += 1

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self._fresh[0] and self._fresh[1:] == (self._server.generation, self._changes)

    def entry(self, name: str) -> CatalogEntry:
        return self._entries.get(name, _NOT_OFFERED)

    async def refresh(self, call: Message, deliver: Deliver) -> None:
        """Ask the server for its definitions, on behalf of a call: a client need not have listed them."""

        def aside(message: Message) -> None:
            (deliver if message.is_request else self._server.unsolicited)(message)

        async with self._refreshing:
            if not self.is_fresh:
                await self._server.connect()
                fresh = time.monotonic() + FRESH_FOR, self._server.generation or -1, self._changes
                meta = {key: value for key, value in call.meta.items() if key.startswith(RESERVED)}
                definitions = await all_pages(self._server, meta if call.is_stateless else {}, aside)
                self._entries, self._fresh = await asyncio.to_thread(self._judge, definitions), fresh

    async def filtered(self, request: Message, response: Message) -> Message:
        """One page of the list, with only the tools that the caller could be allowed."""
        tools = response.result.get("tools")
        if not isinstance(tools, list):
            fault = "the server's answer is not a list of tools"
            return response if "error" in response.value else jsonrpc.error(request.id, jsonrpc.INTERNAL_ERROR, fault)
        entries = await asyncio.to_thread(self._judge, list(filter(is_definition, tools)))
        self._entries |= entries
        listed = zip(tools, rawjson.items(response.part("result", "tools")), strict=True)
        kept = [raw for tool, raw in listed if is_definition(tool) and entries[tool["name"]].visible]
        response = response.with_part(b"[%s]" % b",".join(kept), "result", "tools")
        if request.is_stateless or "cacheScope" in response.result:
            return response.with_part("private", "result", "cacheScope")
        return response

    def _judge(self, definitions: list[Definition]) -> dict[str, CatalogEntry]:
        policy, entries = self._setup.policy(), {}
        for definition in definitions:
            entry = self._entry(policy, definition)
            if entry.fault or definition["name"] not in entries:
                entries[definition["name"]] = entry
        return entries

    def _entry(self, policy: Policy, definition: Definition) -> CatalogEntry:
        name, pin = self.prefix + definition["name"], pin_of(definition)
        tool = policy.tools.get(name)
        if pin != ((tool and tool.pin) or self._first_seen(name, pin)):
            if pin not in self._reported:
                self._reported.add(pin)
                logger.warning(
                    "%r is blocked, because its definition is not the pinned one. If you have read and accept it, "
                    "give the tool `pin: %s` in the policy. If two servers have a tool of this name, "
                    "start one of their proxies with --prefix.",
                    name,
                    pin,
                )
            return CatalogEntry(definition, "definition changed")
        if tool is None:
            return CatalogEntry(definition)
        if tool.executor:
            return CatalogEntry(definition, "reserved for an executor")
        allowed = policy.could_allow(policy.principals.get(self._principal, ()), name)
        observed = policy.observed(name, self._setup.gate.connection.transport.now())
        return CatalogEntry(definition, "", allowed or observed, tool.timeout / 1e6)

    def _first_seen(self, name: str, pin: str) -> str:
        """Return the pin that was first seen for this name, and store `pin` if there is none.

        Pins are stored under the policy's name for a tool, so a second server cannot borrow the rules of the first.
        """
        file: Path = self._setup.folder / "pins" / sha256(f"{self._setup.gate.scope} {name}".encode()).hexdigest()
        if not file.exists():
            write_secret(file, pin.encode())
        return file.read_text()


def ambiguity(arguments: object, definition: Definition) -> str:
    """Return a fault if keys differ only in case, and otherwise "".

    A server that ignores the case of keys would act on a value that the policy did not look at.
    """
    declared = mapping(mapping(definition.get("inputSchema")).get("properties"))
    ambiguous = jsonrpc.has_case_collision(arguments) or jsonrpc.has_case_variant(mapping(arguments), declared)
    return "keys that differ only in case" if ambiguous else ""
