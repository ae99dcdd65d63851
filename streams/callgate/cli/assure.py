"""`callgate assure`."""

import typer

app = typer.Typer()
