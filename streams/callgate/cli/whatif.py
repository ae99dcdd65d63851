"""`callgate policy whatif`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Credentials, Json, opened, parse_time
from callgate.cli.output import complain, say, say_json
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.authoring.whatif import WhatIfReport
    from callgate.importers.model import Recording

app = typer.Typer()

_LISTED = 10


@app.command()
def whatif(
    file: Annotated[Path, typer.Argument(help="The candidate policy.")],
    recordings: Annotated[list[Path] | None, typer.Argument(help="Recorded runs. Default: the log.")] = None,
    scope: Annotated[str, typer.Option(help="Default: every scope that has no policy of its own.")] = "",
    since: Annotated[str, typer.Option(help="Compare only from this time on, such as 2026-03-01 or 7d.")] = "",
    principal: Annotated[str, typer.Option("--as", help="Who made the recorded calls.")] = "",
    against: Annotated[Path | None, typer.Option(help="A policy to compare with, over recordings.")] = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """List what a policy would have decided otherwise, by rule. Exit status 1 if anything would change."""
    from callgate.audit.json_views import plain
    from callgate.authoring.whatif import over_log, over_recordings
    from callgate.cli.audit_reports import progress
    from callgate.client.policy_file import read_policy
    from callgate.clock import wall_clock
    from callgate.policy.load import load

    source = read_policy(file)
    load(source)
    if (scope or since) if recordings else (principal or against):
        raise UsageError("--scope and --since are for the log, and --as and --against for recordings")
    without_result: list[str] = []
    if recordings:
        runs = (recording for path in recordings for recording in _read(path, without_result))
        outlook = over_recordings(source, runs, wall_clock(), principal, read_policy(against) if against else None)
    else:
        with opened(credentials) as gate, progress("Deciding") as advance:
            outlook = over_log(gate.connection, source, scope, parse_time(since), advance)
    if as_json:
        say_json({"changed": sum(map(len, outlook.changes.values())), **plain(outlook)})
    else:
        _say(outlook)
    if without_result:
        complain(f"{without_result[0]}: no result was found for this call, so its effects were not judged")
        complain(f"Calls without a result: {len(without_result)}.")
    raise typer.Exit(2 if without_result else 1 if outlook.changes else 0)


def _read(path: Path, without_result: list[str]) -> list["Recording"]:
    """Adds to `without_result` the file and line of each call whose result is not in the file."""
    from callgate.importers.formats import read_every_call

    recordings = read_every_call(path)
    for recording in recordings:
        without_result += [f"{path}:{call.line}" for call in recording.calls if call.status == "unknown"]
        for problem in recording.problems[:1]:
            complain(str(problem))
    return recordings


def _say(outlook: "WhatIfReport") -> None:
    for rule, changes in sorted(outlook.changes.items()):
        moves = Counter(f"{each.before} -> {each.after}" for each in changes)
        say(f"{rule}: {', '.join(f'{count} {move}' for move, count in moves.items())}")
        for each in changes[:_LISTED]:
            why = f" ({each.reason})" if each.reason else ""
            say(f"  {each.what} {each.call} in {each.run}: {each.before} -> {each.after}{why}")
        if len(changes) > _LISTED:
            say(f"  and {len(changes) - _LISTED} more; --json lists all")
    count = sum(map(len, outlook.changes.values()))
    say(f"Over {outlook.calls} calls, {count or 'no'} decision{'' if count == 1 else 's'} would change.")
    if outlook.not_judged:
        say(f"Taken as recorded, because values were masked or erased: {outlook.not_judged} of those calls.")
    if outlook.other_scopes:
        say(f"Left out, because they have their own policy (see --scope): {', '.join(outlook.other_scopes)}.")
