"""Listing a configured server's tools. This is the only part of a scan that starts or reaches anything."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from callgate.errors import UsageError
from callgate.mcp.scan.configs import ConfiguredServer


def tools_of(
    server: ConfiguredServer, command: list[str], url: str, headers: Mapping[str, Any], secrets: set[str]
) -> list[dict[str, Any]]:
    """List a server's tools. Values taken from the environment are added to `secrets`, as they could be echoed."""
    from callgate.mcp.tool_listing import list_tools

    folder = server.document.file.absolute().parent
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    if server.path[0] == "projects":
        workspace = Path(str(server.path[1]))
    known = {"workspaceFolder": str(workspace), "userHome": str(Path.home()), "CLAUDE_PLUGIN_ROOT": str(folder)}

    def value_of(variable: re.Match[str]) -> str:
        name, has_default, default = variable[1].removeprefix("env:").partition(":-")
        if name in known:
            return known[name]
        if value := os.environ.get(name):
            secrets.add(value)
        elif not has_default:
            raise UsageError(f"it needs {variable[0]}, which is not in the environment")
        return value or default

    def expand(text: Any) -> str:
        return re.sub(r"\$\{([^{}]+)\}", value_of, str(text))

    env = {name: expand(value) for name, value in (server.entry.get("env") or {}).items()}
    sent = {name: expand(value) for name, value in headers.items()}
    with contextlib.chdir(expand(server.entry.get("cwd") or (workspace if workspace.is_dir() else folder))):
        return list_tools(list(map(expand, command)) or None, None if command else expand(url), env, sent)
