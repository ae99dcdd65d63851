"""`callgate scan`."""

import typer

app = typer.Typer()
