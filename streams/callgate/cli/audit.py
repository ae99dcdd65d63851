"""Auditing: `replay`, `checkpoint`, `export`, `verify`, `receipt` and `erase`."""

import typer

app = typer.Typer()
