"""`callgate worker` and `callgate doctor`."""

import typer

app = typer.Typer()
