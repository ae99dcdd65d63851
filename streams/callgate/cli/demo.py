"""`callgate demo`."""

import typer

app = typer.Typer()
