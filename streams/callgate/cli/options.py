"""The options that many commands share, and opening what they name."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.audit.history import History
    from callgate.client.gate import Gate

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Scope = Annotated[str, typer.Option(help="The tenant or team.", show_default=False)]
RunId = Annotated[str, typer.Option("--run", help="The call's run, where several have a call of that id.")]
Credentials = Annotated[
    Path | None,
    typer.Option(envvar="CALLGATE_CREDENTIALS", help="A credentials file. Default: the state folder's admin."),
]
Headers = Annotated[
    list[str] | None, typer.Option("--header", help="'Name: value' for --url. ${VARIABLE} is filled in.")
]


def headers_for(url: str | None, lines: list[str] | None) -> dict[str, str]:
    if lines and not url:
        raise UsageError("--header goes with --url; a server that is started by its command reads the environment")
    return dict(map(_header, lines or ()))


def _header(line: str) -> tuple[str, str]:
    def variable(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise UsageError(f"--header needs the environment variable {found[1]}, which is not set")
        return os.environ[found[1]]

    name, colon, text = line.partition(":")
    text = re.sub(r"\$\{(\w+)\}", variable, text).strip()
    if not (colon and re.fullmatch(r"[A-Za-z0-9_-]+", name) and text.isascii() and text.isprintable()):
        raise UsageError("--header takes 'Name: value', in printable ASCII")
    return name.lower(), text


@contextmanager
def opened(credentials: Path | None, scope: str = "", create: bool = False) -> Iterator["Gate"]:
    """Connect to the deployment.

    Only commands that set things up pass `create`. For the rest, a missing deployment means a wrong folder.
    """
    from callgate.client.gate import connect
    from callgate.client.state_directory import StateDirectory

    if not (credentials or create or StateDirectory().exists()):
        above = (
            directory.path
            for folder in Path.cwd().parents
            if (directory := StateDirectory(folder / ".callgate")).exists()
        )
        if near := next(above, None):
            advice = f"run this in {near.parent}, or set CALLGATE_DIR={shlex.quote(str(near))}"
        else:
            advice = (
                "run this in the folder where your agent ran or your proxy's policy is, or set CALLGATE_DIR. "
                "The first guarded call makes one, as does `callgate init`"
            )
        raise UsageError(f"there is no deployment in {StateDirectory().path}: {advice}")
    with connect(credentials=credentials, scope=scope or None) as gate:
        yield gate


@contextmanager
def history_of(gate: "Gate") -> Iterator["History"]:
    from callgate.audit.history import History

    history = History(gate.connection, gate.folder)
    with closing(history.index):
        history.index.update()
        yield history


def parse_time(text: str) -> int:
    """Return the ledger time for a date, a time or an age such as `7d`, or 0 for ""."""
    from datetime import datetime

    from callgate.client.durations import microseconds
    from callgate.clock import wall_clock
    from callgate.records.times import since_epoch

    if not text:
        return 0
    try:
        if text[-1] in "smhd":
            return max(1, wall_clock() - microseconds(text))
        time = datetime.fromisoformat(text)
    except (ValueError, UsageError):
        raise UsageError(f"{text!r} is not a time: write 2026-03-01, 2026-03-01T09:30+01:00 or 7d") from None
    return max(1, since_epoch(time))
