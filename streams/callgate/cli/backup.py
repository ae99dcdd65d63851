"""`backup` and `restore`, for an embedded deployment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Json
from callgate.cli.output import say, say_json

if TYPE_CHECKING:
    from callgate.audit.backup import Contents

app = typer.Typer()

_AFTER_A_RESTORE = (
    "Whatever happened after the backup is forgotten:",
    "  Limits, facts and approvals that were spent since are unspent, and calls made since can run again.",
    "  Freezes, revocations, keys and policies since are undone. Repeat them before agents start.",
    "  Runs that were erased since are back. Erase them again.",
)


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")], as_json: Json = False) -> None:
    """Copy an embedded deployment's log and keys to a new folder. Agents may run meanwhile."""
    from callgate.audit.backup import back_up
    from callgate.client.state_directory import StateDirectory

    contents = back_up(StateDirectory(), folder.expanduser())
    keys = "every key, the root key too" if contents.has_root_key else "every key but the root key"
    note = f"It holds {keys}, and the values of runs that you erase later. Keep it private."
    _report(f"Backed up to {folder}", contents, (note,), as_json)


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(help="A folder that `callgate backup` made.")],
    replace: Annotated[bool, typer.Option("--replace", help="Discard the log that the state folder holds.")] = False,
    as_json: Json = False,
) -> None:
    """Put a backup in the state folder. Stop whatever uses that folder first."""
    from callgate.audit import backup
    from callgate.client.state_directory import StateDirectory

    directory = StateDirectory()
    _report(
        f"Restored {directory.path}", backup.restore(folder.expanduser(), directory, replace), _AFTER_A_RESTORE, as_json
    )


def _report(done: str, contents: "Contents", notes: tuple[str, ...], as_json: bool) -> None:
    from msgspec.structs import asdict

    from callgate.records.times import rfc3339

    time = rfc3339(contents.time) if contents.time else None
    if as_json:
        say_json(asdict(contents) | {"time": time})
        return
    say(f"{done}: deployment {contents.deployment[:16]}, {contents.entries} entries{f' up to {time}' if time else ''}.")
    for note in notes:
        say(note)
