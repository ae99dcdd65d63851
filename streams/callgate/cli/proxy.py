"""`callgate proxy` and `callgate hook`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.options import Credentials, Headers, Scope, headers_for
from callgate.cli.output import complain, log_to_stderr, say_json
from callgate.errors import UsageError, needs_extra

app = typer.Typer()

Policy = Annotated[Path | None, typer.Option(help="The policy. The state folder is .callgate beside it.")]
Run = Annotated[str, typer.Option(envvar="CALLGATE_RUN", help="Start or join the run of this id.", show_default=False)]
Purpose = Annotated[str, typer.Option(help="The purpose of the run.", show_default=False)]
Wait = Annotated[str, typer.Option(help="How long a held call waits before the model is told that it is waiting.")]


@app.command(context_settings={"allow_interspersed_args": False})
def proxy(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- SERVER COMMAND", show_default=False)] = None,
    policy: Policy = None,
    principals: Annotated[list[str] | None, typer.Option("--as", help="Who calls. With --listen, repeat it.")] = None,
    url: Annotated[str | None, typer.Option(help="A server's address, instead of its command.")] = None,
    header: Headers = None,
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="Serve HTTP, not stdio.", show_default=False)] = "",
    certificate: Annotated[Path | None, typer.Option(help="For --listen: a PEM file with the chain and key.")] = None,
    unsafe_plain_http: Annotated[
        bool, typer.Option("--unsafe-plain-http", help="Do without TLS off loopback.")
    ] = False,
    prefix: Annotated[str, typer.Option(help="What the policy puts before this server's tool names.")] = "",
    run: Run = "",
    purpose: Purpose = "",
    wait: Wait = "25s",
    timeout: Annotated[str, typer.Option(help="For the server's answer to anything but a call.")] = "2m",
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Stand between an MCP client and a server, and put every tool call to the gate."""
    import asyncio
    from functools import partial

    from callgate.mcp import stdio, tool_listing
    from callgate.mcp.calls import ProxyOptions
    from callgate.mcp.host.run import ClientRun, ProcessRun
    from callgate.mcp.host.setup import NoPolicy, open_setup

    if listen and run:
        raise UsageError("over HTTP each caller names its run, in its URL: /mcp/RUN. Leave out --run and CALLGATE_RUN")
    if not listen and len(principals or ()) > 1:
        raise UsageError("over stdio there is one caller: give --as once")
    reach = partial(tool_listing.upstream_for, command, url, None, headers_for(url, header))
    server, options = reach(), ProxyOptions(prefix, _seconds(wait), _seconds(timeout))
    log_to_stderr("callgate: ")
    try:
        setup = open_setup(policy, credentials, scope)
        setup.policy()
    except NoPolicy as error:
        file = str(policy or "policy.yaml")
        draft = shlex.join(
            ["callgate", "policy", "propose", file, *(["--url", url] if url else ["--", *(command or ())])]
        )
        draft += "  # and the same --header" if header else ""  # which may hold a secret, so it is not repeated
        raise UsageError(f"{error}. Draft one from the server's tools, and name it with --policy:\n  {draft}") from None
    with setup.gate:
        names = [setup.principal(name) for name in principals or ()] or [setup.principal(None)]
        if not listen:
            shared = ClientRun(setup, names[0], run, purpose) if run else ProcessRun(setup, names[0], purpose)
            shared.known()  # which checks the id
            asyncio.run(stdio.serve(shared, server, options))
            return
        with needs_extra("mcp"):
            from callgate.mcp.http import HttpProxy
            from callgate.mcp.http_access import Access, token_file
            from callgate.mcp.http_listener import listen as serve

        application = HttpProxy(setup, Access(setup.folder, names), reach, options, purpose).application()
        for name in names:
            complain(f"callgate: the bearer token of {name} is in {token_file(setup.folder, name)}")
        serve(application, listen, certificate, unsafe_plain_http)


@app.command()
def hook(
    policy: Policy = None,
    principal: Annotated[str | None, typer.Option("--as", help="Who calls. Default: the only principal.")] = None,
    proxied: Annotated[list[str] | None, typer.Option(help="An MCP server that is behind `callgate proxy`.")] = None,
    run: Run = "",
    purpose: Purpose = "",
    wait: Wait = "0s",
    defer: Annotated[bool, typer.Option("--defer", help="With `claude -p`: pause on a held call.")] = False,
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Answer one of Claude Code's hook events, read from standard input."""
    # Claude Code lets the tool run on any exit status but 2, so no failure may end in another.
    try:
        from callgate.hooks.command import HookCommand, read_event

        answerer = HookCommand(
            policy, credentials, scope, principal, run, purpose, proxied or (), _seconds(wait), defer
        )
        say_json(answerer.answer(read_event(sys.stdin.buffer.read())), one_line=True)
    except UsageError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        raise UsageError(f"cannot answer ({error!r}): this command reads an event from Claude Code") from None


def _seconds(text: str) -> float:
    from callgate.client.durations import microseconds

    return 0 if text in ("0", "0s") else microseconds(text) / 1e6
