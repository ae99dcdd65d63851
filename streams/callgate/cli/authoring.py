"""`callgate policy test` and `callgate policy propose`."""

import typer

app = typer.Typer()
