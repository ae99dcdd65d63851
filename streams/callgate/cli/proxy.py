"""`callgate proxy` and `callgate hook`."""

import typer

app = typer.Typer()
