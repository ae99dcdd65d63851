"""`callgate authorize` and `callgate execute`, which poll for waiting calls until they are stopped."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callgate.cli.options import Credentials, Scope, opened
from callgate.cli.output import log_to_stderr, say
from callgate.errors import CallgateError, UsageError

if TYPE_CHECKING:
    from callgate.client.authorizers import Authorizer
    from callgate.client.poller import Poller

app = typer.Typer()

As = Annotated[str | None, typer.Option("--as", help="The principal. Default: the credentials'.")]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, help="How many calls it works on at once.")]

# The options that each service takes, and the parameters that they set.
_OPTIONS = {
    "opa": {"--url": "url", "--rule": "rule"},
    "cerbos": {"--url": "url", "--kind": "kind", "--user-role": "roles"},
    "workos": {"--url": "url", "--user": "users", "--tool": "tools"},
    "arcade": {"--url": "url", "--user": "users", "--tool": "tools"},
}


@app.command()
def authorize(
    service: Annotated[str, typer.Argument(help="opa, cerbos, workos, arcade, or your own FILE.py:FUNCTION.")],
    role: Annotated[str, typer.Option(help="Answer the holds of approve rules with this `by`.")],
    name: As = None,
    url: Annotated[str, typer.Option(help="The service's address. Default: its usual one.")] = "",
    rule: Annotated[str, typer.Option(help="OPA: the rule to ask. Default: callgate/allow.")] = "",
    kind: Annotated[str, typer.Option(help="Cerbos: the resource kind. Default: tool.")] = "",
    user_role: Annotated[list[str] | None, typer.Option(help="Cerbos: a role of each user. Default: agent.")] = None,
    user: Annotated[list[str] | None, typer.Option(metavar="NAME=ID", help="WorkOS, Arcade: a user's id.")] = None,
    tool: Annotated[list[str] | None, typer.Option(metavar="NAME=ID", help="WorkOS, Arcade: a tool's id.")] = None,
    timeout: Annotated[str, typer.Option(help="The longest wait for one answer.")] = "10s",
    concurrency: Concurrency = 32,
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Let OPA, Cerbos, WorkOS, Arcade or a function answer held calls.

    Keys come from OPA_TOKEN, WORKOS_API_KEY and ARCADE_API_KEY.
    """
    options = {"--url": url, "--rule": rule, "--kind": kind, "--user-role": user_role}
    authorizer = _authorizer(service, options | {"--user": _pairs(user), "--tool": _pairs(tool)})
    with opened(credentials, scope) as gate:
        approver = gate.approver(name)
        runner = approver.answering(authorizer, role=role, timeout=timeout, concurrency=concurrency)
        _serve(runner, f"{approver.name} answers the holds that need {role} in {approver.scope}.")


@app.command()
def execute(
    target: Annotated[str, typer.Argument(metavar="FILE.py[:GATE]", help="A file or module that has the tools.")],
    name: As = None,
    tool: Annotated[list[str] | None, typer.Option(help="Run only this tool. May be repeated.")] = None,
    concurrency: Concurrency = 8,
) -> None:
    """Run the calls that agents have submitted, with credentials that they never hold."""
    from callgate.client.executor import Executor
    from callgate.client.gate import Gate

    gate = _load(target, "gate")
    if not isinstance(gate, Gate):
        raise UsageError(f"{target} is not what callgate.connect() gives: name that, as in tools.py:gate")
    with gate:
        executor = Executor(gate, name, tools=tool or None, concurrency=concurrency)
        _serve(executor, f"{executor.name} runs {', '.join(executor.tools)} in {gate.scope}.")


def _authorizer(service: str, options: dict[str, Any]) -> "Authorizer":
    import os

    from callgate.client.authorizers import Arcade, Cerbos, Opa, WorkOS

    if service not in _OPTIONS and ":" not in service:
        raise UsageError(f"{service} is not an authorizer: choose from {', '.join(_OPTIONS)}, or give FILE.py:FUNCTION")
    takes, given = _OPTIONS.get(service, {}), {option: value for option, value in options.items() if value}
    if stray := given.keys() - takes.keys():
        raise UsageError(f"{service} does not take {', '.join(sorted(stray))}: leave that out")
    settings = {takes[option]: value for option, value in given.items()}
    match service:
        case "opa":
            return Opa(**settings, token=os.environ.get("OPA_TOKEN", "").strip())
        case "cerbos":
            return Cerbos(**settings)
        case "workos" if "users" not in settings:
            raise UsageError("workos needs each user's organization membership: add --user NAME=om_...")
        case "workos":
            return WorkOS(**settings)
        case "arcade":
            return Arcade(**settings)
    function: Authorizer = _load(service, "")
    if not callable(function):
        raise UsageError(f"{service} is not a function")
    return function


def _pairs(given: list[str] | None) -> dict[str, str]:
    pairs = {name: value for name, _, value in (each.partition("=") for each in given or ())}
    if not all(pairs) or not all(pairs.values()):
        raise UsageError("--user and --tool take NAME=ID")
    return pairs


def _load(target: str, default: str) -> Any:
    """Import the object named by FILE.py or a module, with an optional `:NAME`."""
    from importlib import import_module
    from importlib.util import module_from_spec, spec_from_file_location

    location, _, name = target.rpartition(":")
    if not (location and name.isidentifier()):
        location, name = target, default
    is_file = location.endswith(".py")
    sys.path.insert(0, str(Path(location).absolute().parent if is_file else Path.cwd()))
    try:
        if is_file and (spec := spec_from_file_location("__callgate_main__", location)) and spec.loader:
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = import_module(location)
        return getattr(module, name)
    except CallgateError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load {target}: {type(error).__name__}: {error}") from None


def _serve(poller: "Poller", greeting: str) -> None:
    """Run a poller. The first SIGINT or SIGTERM lets its current calls finish, and a second ends the process."""
    import signal

    def on_signal(handler: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    log_to_stderr()
    with poller:
        try:
            on_signal(signal.default_int_handler)
            say(greeting, "Stop with Ctrl-C.")
            poller.wait()
        except KeyboardInterrupt:
            on_signal(signal.SIG_DFL)
            say("Finishing the calls in hand.")
