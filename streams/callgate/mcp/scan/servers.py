"""Applies the rules of a scan to one configured server."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from callgate.errors import UsageError
from callgate.inspection.urls.hosts import kind_of, normalise
from callgate.mcp.scan import secrets
from callgate.mcp.scan.commands import CommandAnalysis, read_command
from callgate.mcp.scan.configs import ConfiguredServer
from callgate.mcp.scan.definitions import inspect_tool
from callgate.mcp.scan.fetch_tools import tools_of
from callgate.mcp.scan.findings import RULES, ScanFinding
from callgate.mcp.scan.jsonc import JsonPath
from callgate.mcp.scan.packages import Word

Fault = tuple[str, JsonPath, str]  # the rule, the path in the entry, and what is wrong

_MOST_CREDENTIALS = 200  # each message is searched for each of them
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_SHAPES = {"command": str, "args": list, "env": dict, "headers": dict, **dict.fromkeys(_URL_KEYS, str)}
_SHAPE_NAMES = {str: "a string", list: "a list", dict: "an object"}
_PLAIN_URL = re.compile(r"""(?i)(?:^|[\s="'])(?:http|ws)://(?:[^\s/?#\\]*@)?(\[[^\s\]]{1,64}\]|[^\s/?#\\:"']+)""")


def inspect(server: ConfiguredServer, tools: bool, proxies: Collection[str]) -> Iterator[ScanFinding]:
    """Yield a server's findings. Every message passes through here, where credentials are masked."""
    hidden: set[str] = set()
    faults: list[Fault] = []
    try:
        for path, name, kind, value in secrets.find(server.entry):
            if len(faults) == _MOST_CREDENTIALS:
                raise ValueError(f"it holds more than {_MOST_CREDENTIALS} credentials")
            hidden.add(value)
            faults.append(("inline-credential", path, f"{name or 'an argument'} holds a credential ({kind})"))
        faults += _faults(server, tools, proxies, hidden)
    except ValueError as error:
        faults.append(("bad-entry", (), str(error)))
    name = secrets.hide(server.name, hidden)[:100]
    for rule, path, message in faults:
        said = secrets.hide(message, hidden)[:400]
        yield ScanFinding(str(server.document.file), server.line(*path), RULES[rule].level, rule, name, said)


def _faults(server: ConfiguredServer, tools: bool, proxies: Collection[str], hidden: set[str]) -> Iterator[Fault]:
    entry = _checked(server.entry)
    urls = [Word(entry[key], (key,)) for key in _URL_KEYS if entry.get(key)]
    words, analysis = [], CommandAnalysis()
    if entry.get("command"):
        arguments = [Word(str(text), ("args", index)) for index, text in enumerate(entry.get("args") or ())]
        words = [Word(entry["command"], ("command",)), *arguments]
        analysis = read_command(words[0], arguments)

    for word, program in analysis.code:
        yield "shell-command", word.path, f"it gives {program} code to run"
    for word in analysis.unpinned:
        # A package's URL may hold a credential of a kind that no check knows.
        name = re.sub(r"(?<=//)[^/]*@|\?.*", "", word.text)
        yield "unpinned-package", word.path, f"{name} is not pinned"
    for word in (*urls, *words):
        for host in _PLAIN_URL.findall(word.text):
            if "$" not in host and kind_of(normalise(host.encode(errors="replace").decode())) != "loopback":
                yield "plain-http", word.path, f"it reaches {host} without TLS"
    if words and not analysis.is_guarded:
        yield "unguarded", (), "its calls do not pass callgate proxy"
    elif any(url.text.rstrip("/") not in {each.rstrip("/") for each in proxies} for url in urls):
        yield "unguarded", (), "its URL is not known as a callgate proxy's; if it is one, name it with --proxy-url"
    if tools and entry.get("disabled") is not True:
        yield from _tool_faults(server, words, urls, analysis, hidden)


def _checked(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError("its entry is not an object")
    for key, shape in _SHAPES.items():
        if entry.get(key) is not None and not isinstance(entry[key], shape):
            raise ValueError(f"its {key} is not {_SHAPE_NAMES[shape]}")
    if not any(entry.get(key) for key in ("command", *_URL_KEYS)):
        raise ValueError("it has neither a command nor a url")
    return entry


def _tool_faults(
    server: ConfiguredServer, words: list[Word], urls: list[Word], analysis: CommandAnalysis, hidden: set[str]
) -> Iterator[Fault]:
    """The server behind a proxy is asked directly, because the proxy lists only what its policy allows."""
    command, url = [word.text for word in analysis.behind or words], urls[0].text if urls else ""
    headers = server.entry.get("headers") or {}
    if behind := _values(analysis.proxy_options, "--url"):
        pairs = (header.partition(":") for header in _values(analysis.proxy_options, "--header"))
        command, url, headers = [], behind[-1], {name.strip(): value.strip() for name, _, value in pairs}
    try:
        definitions = tools_of(server, command, url, headers, hidden)
    except (UsageError, OSError) as error:
        yield "not-listed", (), str(error)
        return
    for tool in definitions:
        yield from ((rule, (), f"the tool {tool['name']} {what}") for rule, what in inspect_tool(tool))


def _values(words: list[Word], option: str) -> list[str]:
    texts = [part for word in words for part in (word.text.split("=", 1) if word.text[:2] == "--" else [word.text])]
    return [value for name, value in pairwise(texts) if name == option]
