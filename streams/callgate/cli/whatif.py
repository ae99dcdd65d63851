"""`callgate policy whatif`."""

import typer

app = typer.Typer()
