"""`callgate scan` and `callgate self-check`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Credentials, Json, Scope, history_of
from callgate.cli.output import complain, say, say_json, visible
from callgate.cli.proxy import Policy
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.mcp.scan import ScanReport

app = typer.Typer()


@app.command()
def scan(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Default: the usual places.")] = None,
    tools: Annotated[bool, typer.Option("--tools", help="Also START each server, and inspect its tools.")] = False,
    proxy_url: Annotated[list[str] | None, typer.Option(help="A URL at which callgate proxy listens.")] = None,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print SARIF 2.1.0.")] = False,
    as_json: Json = False,
) -> None:
    """Inspect the MCP configuration of Claude, Cursor, VS Code or Amazon Q, without running anything."""
    from callgate.mcp import scan as scanner

    if sarif and as_json:
        raise UsageError("choose one of --json and --sarif")
    if not (files := files or scanner.usual_files()):
        raise UsageError("no MCP configuration is in the usual places: name a file, as in `callgate scan .mcp.json`")
    with _without_stderr():
        report = scanner.scan(files, tools, proxy_url or ())
    if sarif or as_json:
        say_json(report.sarif() if sarif else asdict(report))
    elif report.files:
        _print(report)
    for error in report.errors:
        complain(visible(error))
    raise typer.Exit(2 if not report.is_complete else 1 if report.findings else 0)


@app.command("self-check")
def self_check(
    policy: Policy = None,
    principal: Annotated[str | None, typer.Option("--as", help="Who asks. Default: the only principal.")] = None,
    run: Annotated[str, typer.Option(envvar="CALLGATE_RUN", help="Default: the client's shared run.")] = "",
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Be an MCP server with which an agent checks its own run's contract, claims and receipts."""
    from callgate.mcp.host.run import ClientRun, ProcessRun
    from callgate.mcp.host.setup import NoPolicy, open_setup
    from callgate.mcp.selfcheck import SelfCheck, serve

    try:
        setup = open_setup(policy, credentials, scope)
    except NoPolicy as error:
        raise UsageError(f"{error}: give --policy the file that this client's proxies use") from None
    with setup.gate, history_of(setup.gate) as history:
        name = setup.principal(principal)
        shared = ClientRun(setup, name, run) if run else ProcessRun(setup, name)
        shared.known()  # which checks the id
        serve(SelfCheck(shared, history), sys.stdout.buffer)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Discard standard error, where a server that we start may write its credentials or terminal escapes."""
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def _print(report: "ScanReport") -> None:
    from callgate.mcp.scan.findings import RULES

    for each in report.findings:
        say(f"{each.file}:{each.line}: {each.level} {each.rule}: {each.server}: {each.message}")
    if report.findings:
        say()
    for rule in dict.fromkeys(each.rule for each in report.findings):
        say(f"{rule}: {RULES[rule].fix}")
    counts = {"finding": len(report.findings), "server": report.servers, "file": len(report.files)}
    findings, servers, files = (f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
    say(f"{findings} for {servers} in {files}.")
