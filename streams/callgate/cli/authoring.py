"""`callgate policy test` and `callgate policy propose`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from callgate.cli.options import Credentials, Headers, Json, Scope, headers_for, history_of, opened
from callgate.cli.output import complain, problems_as_json, say, say_json, say_lines
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.authoring.propose import ToolDescription

app = typer.Typer()

_YAML = (".yaml", ".yml")


@app.command("test")
def run_cases(
    file: Annotated[Path, typer.Argument(help="NAME.yaml. Its cases are in NAME.test.yaml.")] = Path("policy.yaml"),
    as_json: Json = False,
) -> None:
    """Run a policy's cases on the real gate, in memory."""
    from callgate.authoring.case_runner import Suite

    with problems_as_json(as_json):
        report = Suite.beside(file).run()
    if as_json:
        failed = [{"case": name, **vars(problem)} for name, problem in report.failed.items()]
        say_json({"ok": not failed, "passed": report.passed, "failed": failed, "unfired": report.unfired})
    else:
        for name, problem in report.failed.items():
            say("FAIL", name)
            say("    ", problem)
        say(f"{len(report.passed)} passed, {len(report.failed)} failed.")
        if report.unfired:
            say(f"No case fired: {', '.join(report.unfired)}")
    raise typer.Exit(1 if report.failed else 0)


class _WithServer(TyperCommand):
    """Keeps what follows `--` apart, so that a server's `tools.py` is never taken for a module to import."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta["server"] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


@app.command(
    cls=_WithServer,
    epilog="One policy for an agent and its MCP server: callgate policy propose agent.py policy.yaml -- SERVER COMMAND",
)
def propose(
    context: typer.Context,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="FILE.py or MODULE, each with an optional :NAME, which is imported; a recording; or NEW.yaml, which "
            "is the same as --out. Default: the calls in the log.",
            show_default=False,
        ),
    ] = None,
    starter: Annotated[str, typer.Option(help="A ready policy, with its cases.", show_default=False)] = "",
    url: Annotated[str, typer.Option(help="An MCP server. Or give its command after --.", show_default=False)] = "",
    header: Headers = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A new file to write. Default: print.")] = None,
    name: Annotated[str, typer.Option(help="The policy's name.", show_default=False)] = "",
    principal: Annotated[str, typer.Option(help="Who calls the tools. Default: agent.", show_default=False)] = "",
    scope: Scope = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Draft a policy from Python tools, an MCP server, recordings or the log. It is never applied."""
    from callgate.authoring.case_runner import cases_path
    from callgate.authoring.literals import quoted
    from callgate.authoring.propose import draft
    from callgate.authoring.starters import read_starter

    server, headers = context.meta.get("server"), headers_for(url, header)
    targets = [Path(each) for each in sources or () if each.endswith(_YAML)] + ([out] if out else [])
    sources = [each for each in sources or () if not each.endswith(_YAML)]
    if len(targets) > 1:
        raise UsageError(f"a draft goes to one new file, and these are several: {', '.join(map(str, targets))}")
    out = targets[0] if targets else None
    if starter and (sources or url or server is not None):
        raise UsageError("a starter is copied as it is: give it alone, or draft from your tools without it")
    if starter and (name or principal):
        raise UsageError("a starter is copied as it is: change its name and principals in the copy")
    if out and out.exists():
        raise UsageError(
            f"{out} exists, and a draft never replaces a file: name a new one, or name none and paste what is printed"
        )

    if starter:
        text, cases = read_starter(starter)
    else:
        tools = [tool for source in sources for tool in _tools_of(source)]
        if server is not None or url:
            from callgate.mcp.tool_listing import sketches

            tools += _some(sketches(server, url or None, None, headers), "the server lists no tools")
        elif not sources:
            tools, seen = _logged_tools(scope, credentials)
            principal = principal or seen
        principal = principal or "agent"
        text, cases = draft(tools, name or (out.stem if out and out.stem != "policy" else "draft"), principal), ""
    files = {} if out is None else {cases_path(out): cases, out: text} if cases else {out: text}
    for path, content in files.items():
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(content)
        except OSError as error:
            raise UsageError(f"cannot create {path}: {error.strerror}; name a new file with --out") from None
    if as_json:
        say_json({"policy": text, "written": list(map(str, files))})
    elif files:
        say(f"Wrote {' and '.join(map(str, reversed(files)))}. Read it, then put it to use:")
        run = f", then gate.run({quoted(principal)})" if principal else ""
        say(f"  in Python             gate = callgate.connect(policy={quoted(str(out))}){run}")
        say(f"  before an MCP server  callgate proxy --policy {shlex.quote(str(out))} -- SERVER COMMAND")
        say(f"  in a deployment       callgate policy apply {shlex.quote(str(out))}")
    else:
        say_lines(text.rstrip("\n"))


def _tools_of(source: str) -> list["ToolDescription"]:
    if not _is_recording(source):
        from callgate.authoring.python_tools import describe_tools_at

        return describe_tools_at(source)
    from callgate.authoring import traffic
    from callgate.importers.formats import read_every_call

    recordings = read_every_call(source)
    for problem in (problem for recording in recordings for problem in recording.problems[:1]):
        complain(str(problem))
    return _some(traffic.describe_tools_from(traffic.recorded_calls(recordings)), f"{source} records no calls")


def _logged_tools(scope: str, credentials: Path | None) -> tuple[list["ToolDescription"], str]:
    """The tools, and the principal that was seen to call them."""
    from callgate.authoring import traffic
    from callgate.client.state_directory import StateDirectory

    if not (credentials or StateDirectory().exists()):
        raise UsageError(
            f"name what to draft from, since there is no log in {StateDirectory().path}: "
            "agent.py, -- SERVER COMMAND, --url URL or --starter support-desk"
        )
    with opened(credentials) as gate, history_of(gate) as history:
        tools = traffic.describe_tools_from(traffic.logged_calls(history, scope))
        return _some(tools, "the log has no calls yet"), traffic.busiest_principal(history, scope)


def _some(tools: list["ToolDescription"], otherwise: str) -> list["ToolDescription"]:
    if not tools:
        raise UsageError(f"{otherwise}, so there is nothing to draft from: see `callgate policy propose --help`")
    return tools


def _is_recording(source: str) -> bool:
    path = Path(source)
    return path.suffix != ".py" and (path.is_file() or path.suffix in (".json", ".jsonl", ".sse"))
