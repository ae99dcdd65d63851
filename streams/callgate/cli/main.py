"""The command's entry point. Each command imports what it needs when it runs, which keeps `--help` quick."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from callgate.cli import (
    admin,
    assure,
    audit,
    authoring,
    authorize_execute,
    backup,
    demo,
    init,
    keys,
    policy,
    proxy,
    queries,
    scan,
    serve,
    whatif,
    worker,
)
from callgate.cli.output import complain, say
from callgate.errors import CallgateError, LedgerDamaged


class _Commands(TyperGroup):
    """Lists each command with its whole summary, wrapped. Without a `short_help`, it is cut at the line's end."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        commands: list[Any] = list(self.commands.values())
        for command in commands:
            command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
            commands += getattr(command, "commands", {}).values()


app = typer.Typer(
    cls=_Commands,
    epilog="New here? Try `callgate demo`, then `callgate policy propose --help`.",
    help="Decide each of an agent's tool calls, record what happened, and prove it afterwards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
policy.app.add_typer(authoring.app)
policy.app.add_typer(whatif.app)
app.add_typer(keys.app, name="keys")
app.add_typer(policy.app, name="policy")
for module in (demo, init, worker, serve, proxy, scan, authorize_execute, admin, queries, audit, backup, assure):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say("callgate", version("callgate"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. The exit status is 0 for success, 1 for a finding, and 2 for bad input or usage."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # an agent's text may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="callgate")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CallgateError, OSError) as error:
        complain(str(error))
        sys.exit(1 if isinstance(error, LedgerDamaged) else 2)
