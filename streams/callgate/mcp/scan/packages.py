"""Launchers that fetch a package when a server starts, and whether what they fetch is fixed."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from callgate.mcp.scan.jsonc import JsonPath


class Word(NamedTuple):
    text: str
    path: JsonPath  # inside its server's entry


_LOCAL = re.compile(r"(?:\.{1,2}(?:[/\\]|$)|[/\\~]|[A-Za-z]:[/\\]|file:|\$\{(?:workspaceFolder|CLAUDE_\w+)\})")
_COMMIT = re.compile(r"[#@][0-9a-f]{40}(?:$|[#&:])|#sha256=[0-9a-f]{64}")
_VERSION = r"v?[0-9]+\.[0-9]+\.[0-9]+(?:[-+][\w.+-]+)?"


def _fixed_by(pattern: str) -> Callable[[str], bool]:
    return lambda spec: bool(_LOCAL.match(spec) or _COMMIT.search(spec) or re.fullmatch(pattern, spec))


_NPM = _fixed_by(rf"(?:npm:|jsr:)?(?:@[\w.-]+/)?[\w.-]+@=?{_VERSION}(?:/.*)?")
_PYTHON = _fixed_by(r"[\w.-]+(?:\[[\w, -]*\])? ?(?:===?|@) ?v?[0-9][\w.!+-]*")


def _image(spec: str) -> bool:
    """Only a digest pins an image, because a tag, even a version, can be moved to another."""
    return bool(re.search(r"(?:^|@)sha256:[0-9a-f]{64}$", spec))


def _deno(spec: str) -> bool:
    return not re.match("npm:|jsr:|https?:", spec) or bool(re.search(rf"@{_VERSION}(?:/|$)", spec))


def _go(spec: str) -> bool:
    return "@" not in spec or bool(re.search(rf"@(?:{_VERSION}|[0-9a-f]{{12,40}})$", spec))


class Launcher(NamedTuple):
    is_fixed: Callable[[str], bool]
    valued: str = ""  # a pattern for the options that take the next word
    instead: tuple[str, ...] = ()  # options that name the package in place of the first operand
    besides: tuple[str, ...] = ()  # options that name further packages
    offline: tuple[str, ...] = ()
    fetches_operand: bool = True
    is_python: bool = False


_NODE = Launcher(
    _NPM,
    valued="-[cwC]|--(?:call|workspace|registry|cache|prefix|userconfig|loglevel|shell|script-shell|node-options|dir)",
    instead=("-p", "--package"),
    offline=("--no", "--no-install", "--offline"),
)
_UV = Launcher(
    _PYTHON,
    valued=(
        "-[pifcbCP]|--(?:python|python-preference|python-platform|(?:default-|extra-)?index(?:-url|-strategy)?"
        "|find-links|directory|project|package|extra|group|env-file|config-file|config-setting|cache-dir|color"
        "|constraints?|overrides?|with-editable|with-requirements|prerelease|resolution|exclude-newer|link-mode"
        "|(?:refresh|upgrade|reinstall)-package|keyring-provider|allow-insecure-host)"
    ),
    instead=("--from",),
    besides=("--with", "-w"),
    is_python=True,
)
_PIPX = Launcher(_PYTHON, "-i|--(?:python|pip-args|index-url)", ("--spec",), ("--with",), is_python=True)
# Most of Docker's options take a value, so the pattern lists those that do not.
_CONTAINER = Launcher(
    _image,
    valued=(
        "-[ditqPD]*[acehHlmpuvw]|--(?!(?:rm|interactive|tty|detach|init|privileged|read-only|quiet|publish-all|debug"
        "|no-healthcheck|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|replace|tls|tlsverify)$).+"
    ),
)
_LAUNCHERS = {
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "pnpm dlx", "yarn dlx", "bun x"), _NODE),
    **dict.fromkeys(("uvx", "uv tool run"), _UV),
    **{f"{name}{noun} run": _CONTAINER for name in ("docker", "podman", "nerdctl") for noun in ("", " container")},
    "uv run": _UV._replace(fetches_operand=False),
    "pipx run": _PIPX,
    "deno run": Launcher(_deno, "-c|--(?:config|import-map|cert|location)"),
    "go run": Launcher(_go, "-(?:C|tags|ldflags|mod)"),
    "dnx": Launcher(_NPM, "--(?:source|add-source|configfile)"),
}
PROGRAMS = {name.split()[0] for name in _LAUNCHERS}


class Launch(NamedTuple):
    unpinned: list[Word]
    command: list[Word]  # what it then runs from a Python environment, if anything


def launch(program: str, arguments: Sequence[Word]) -> Launch:
    for name, launcher in _LAUNCHERS.items():
        first, *subcommands = name.split()
        if first == program and (found := _read(launcher, subcommands, arguments)):
            return found
    return Launch([], [])


def _read(launcher: Launcher, subcommands: list[str], arguments: Sequence[Word]) -> Launch | None:
    packages: list[Word] = []
    words, fetches_operand = iter(arguments), launcher.fetches_operand
    for word in words:
        option, equals, value = word.text.partition("=")
        if option in launcher.offline:
            return None
        if option in launcher.instead or option in launcher.besides:
            packages.append(word._replace(text=value) if equals else next(words, word))
            fetches_operand = fetches_operand and option in launcher.besides
        elif option.startswith("-"):
            if not equals and re.fullmatch(launcher.valued, option):
                next(words, None)
        elif subcommands:
            if word.text != subcommands.pop(0):
                return None
        else:
            packages += [word] if fetches_operand else []
            name = re.split(r"[@=<>~\[]", word.text)[0] if fetches_operand else word.text
            command = [word._replace(text=name), *words] if launcher.is_python else []
            return Launch([each for each in packages if not launcher.is_fixed(each.text)], command)
    return None if subcommands else Launch([each for each in packages if not launcher.is_fixed(each.text)], [])
