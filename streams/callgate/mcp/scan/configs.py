"""Where clients keep their servers: which files, and where in a file."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from callgate.errors import UsageError
from callgate.mcp.scan.jsonc import Document, Place, read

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


@dataclass(frozen=True)
class Server:
    document: Document
    place: Place
    entry: Any

    @property
    def name(self) -> str:
        return str(self.place[-1])

    def line(self, *inside: str | int) -> int:
        return self.document.lines[(*self.place, *inside)]


def usual_files() -> list[Path]:
    """Those that exist, of this folder and of this user."""
    home = Path.home()
    settings = {"darwin": home / "Library/Application Support", "win32": os.environ.get("APPDATA", home)}.get(
        sys.platform, os.environ.get("XDG_CONFIG_HOME") or home / ".config"
    )
    places = ((Path(), _IN_PROJECT), (home, _IN_HOME), (Path(settings), _IN_SETTINGS))
    found = (file for folder, patterns in places for pattern in patterns for file in sorted(folder.glob(pattern)))
    return list({file.resolve(): file for file in found if file.is_file()}.values())


def read_servers(file: Path) -> list[Server]:
    document = read(file)
    if not isinstance(document.value, dict):
        raise UsageError(f"{file}: it is not a JSON object; name an MCP configuration file")
    servers = list(_search(document, (), document.value))
    # A Claude Code plugin's file may list its servers with nothing around them.
    return servers or [Server(document, (name,), entry) for name, entry in document.value.items() if _is_server(entry)]


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and ("command" in entry or entry.keys() >= {"type", "url"})


def _search(document: Document, place: Place, value: dict[str, Any]) -> Iterator[Server]:
    """At any depth: Claude Code keeps a list for each project, and VS Code nests its own in settings and workspaces."""
    for key, inner in value.items():
        here = (*place, key)
        is_list = key in ("mcpServers", "mcp.servers") or (key == "servers" and place[-1:] in ((), ("mcp",)))
        if is_list and isinstance(inner, dict | list):
            entries = inner.items() if isinstance(inner, dict) else enumerate(inner)
            yield from (Server(document, (*here, name), entry) for name, entry in entries)
        elif isinstance(inner, dict):
            yield from _search(document, here, inner)
