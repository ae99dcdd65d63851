"""Finds the configuration files of MCP clients, and the servers in them."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from callgate.errors import Problem, UsageError
from callgate.mcp.scan.jsonc import FORMATS, JsoncFile, JsonPath, read

_AMAZON_Q = ("mcp.json", "default.json", "agents/*.json", "cli-agents/*.json")
_IN_PROJECT = (
    *(".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".vscode/settings.json", "*.code-workspace"),
    *(".devcontainer/devcontainer.json", *(f".amazonq/{name}" for name in _AMAZON_Q)),
)
_IN_HOME = (".claude.json", ".cursor/mcp.json", *(f".aws/amazonq/{name}" for name in _AMAZON_Q))
_IN_SETTINGS = (
    "Claude/claude_desktop_config.json",
    *("Code*/User/mcp.json", "Code*/User/settings.json", "Code*/User/profiles/*/mcp.json"),
)
# Files that hold a client's other settings too, and so often list no servers.
_GENERAL_SETTINGS = (
    *("settings.json", "settings.local.json", "*.code-workspace", "devcontainer.json", ".claude.json"),
    *("claude_desktop_config.json", ".amazonq/*", ".amazonq/*/*", "amazonq/*", "amazonq/*/*"),
)
_NAMES_SERVERS = re.compile(r"(?i)mcp|context.?servers?|^servers?$")
_REACHES_A_SERVER = frozenset(("command", "cmd", "url", "uri", "serverUrl", "httpUrl"))


@dataclass(frozen=True)
class ConfiguredServer:
    document: JsoncFile
    path: JsonPath
    entry: Any

    @property
    def name(self) -> str:
        return str(self.path[-1])

    def line(self, *inside: str | int) -> int:
        return self.document.lines[(*self.path, *inside)]


def usual_files() -> list[Path]:
    """Return the usual configuration files that exist for the current folder and the current user."""
    home = Path.home()
    settings = {"darwin": home / "Library/Application Support", "win32": os.environ.get("APPDATA", home)}.get(
        sys.platform, os.environ.get("XDG_CONFIG_HOME") or home / ".config"
    )
    locations = ((Path(), _IN_PROJECT), (home, _IN_HOME), (Path(settings), _IN_SETTINGS))
    found = (file for folder, patterns in locations for pattern in patterns for file in sorted(folder.glob(pattern)))
    return list({file.resolve(): file for file in found if file.is_file()}.values())


def read_servers(file: Path) -> tuple[list[ConfiguredServer], list[Problem]]:
    """The servers, and the parts of the file that may list others in a layout that is not known."""
    document = read(file)
    if not isinstance(document.value, dict):
        raise UsageError(f"{file}: it is not a JSON object; name an MCP configuration file")
    lists = dict(_lists((), document.value))
    if not any(lists.values()) and any(map(_is_server, document.value.values())):
        # A Claude Code plugin's file may list its servers with nothing around them.
        lists = {(): {name: entry for name, entry in document.value.items() if isinstance(entry, dict)}}
    servers = [
        ConfiguredServer(document, (*at, name), entry) for at, held in lists.items() for name, entry in _members(held)
    ]
    known = {server.path for server in servers}
    causes = {document.lines[at]: "a server here is in a layout that is not known" for at in _strays(document, known)}
    for path, held in lists.items():
        if not isinstance(held, dict | list | None):
            causes[document.lines[path]] = "this list of servers is neither an object nor a list"
    is_general = any(map(file.absolute().match, _GENERAL_SETTINGS))
    if document.value.keys() - {"$schema", "inputs"} and not (lists or causes or is_general):
        causes[1] = "no list of servers was found"
    return servers, [Problem(str(file), line, f"{cause}; {FORMATS}") for line, cause in sorted(causes.items())]


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and ("command" in entry or entry.keys() >= {"type", "url"})


def _members(value: Any) -> list[tuple[Any, Any]]:
    return list(value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ())


def _lists(path: JsonPath, value: dict[str, Any]) -> Iterator[tuple[JsonPath, Any]]:
    """Yield the lists of servers at any depth.

    Claude Code keeps a list for each project, and VS Code nests its own in settings and workspaces.
    """
    for key, inner in value.items():
        if key in ("mcpServers", "mcp.servers") or (key == "servers" and path[-1:] in ((), ("mcp",))):
            yield (*path, key), inner
        elif isinstance(inner, dict):
            yield from _lists((*path, key), inner)


def _strays(document: JsoncFile, known: set[JsonPath]) -> Iterator[JsonPath]:
    """Entries with a command or an address, at or just under a key that speaks of servers, which are not `known`."""
    pending: list[tuple[JsonPath, Any]] = [((), document.value)]
    while pending:
        path, value = pending.pop()
        if path in known:
            continue
        is_entry = isinstance(value, dict) and not _REACHES_A_SERVER.isdisjoint(value)
        if is_entry and any(_NAMES_SERVERS.search(str(key)) and "/" not in str(key) for key in path[-3:]):
            yield path
        else:
            pending += [((*path, key), inner) for key, inner in _members(value)]
