"""The options that many commands share, and opening what they name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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


@contextmanager
def opened(credentials: Path | None, scope: str = "", create: bool = False) -> Iterator["Gate"]:
    """Only commands that set things up make a deployment. For the rest, a missing one means a wrong folder."""
    from callgate.client.gate import connect
    from callgate.client.home import Home

    if not credentials and not create:
        Home().credentials()
    with connect(credentials=credentials, scope=scope or None) as gate:
        yield gate


@contextmanager
def history_of(gate: "Gate") -> Iterator["History"]:
    from callgate.audit.history import History

    history = History(gate.connection, gate.folder)
    with closing(history.index):
        history.index.update()
        yield history
