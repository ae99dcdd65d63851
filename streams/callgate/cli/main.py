"""The command's entry point. Each command imports what it needs when it runs, which keeps `--help` quick."""

import io
import os
import sys

import typer

from callgate.cli import (
    assure,
    audit,
    authoring,
    authorize,
    demo,
    keys,
    look,
    operate,
    policy,
    proxy,
    scan,
    serve,
    setup,
    whatif,
    worker,
)
from callgate.cli.output import complain
from callgate.errors import CallgateError, LedgerDamaged

app = typer.Typer(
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
for module in (demo, setup, worker, serve, proxy, scan, authorize, operate, look, audit, assure):
    app.add_typer(module.app)


def main() -> None:
    """Exit status: 0 fine, 1 a finding, 2 bad input or usage."""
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
