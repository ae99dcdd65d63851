"""Auditing: `replay`, `checkpoint`, `export`, `verify`, `receipt` and `erase`."""

import typer

from callgate.cli.options import Credentials, Json, opened
from callgate.cli.output import say_json

app = typer.Typer()


@app.command()
def replay(credentials: Credentials = None, as_json: Json = False) -> None:
    """Check the log's chain, decide every event again, and rebuild verdicts, calls and artifacts."""
    from callgate.audit.replay import replay
    from callgate.audit.views import plain
    from callgate.cli import audit_reports as reports

    with opened(credentials) as gate, reports.progress("Replaying") as advance:
        report = replay(gate.connection, advance)
    if as_json:
        say_json({"ok": report.ok, **plain(report)})
    else:
        reports.say_replay(report)
    raise typer.Exit(0 if report.ok else 1)
