"""`callgate authorize`."""

import typer

app = typer.Typer()
