import contextlib
import io
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from callgate.cli.main import main


def cli(*args, status=0):
    """The command's real entry point, in this process, which saves starting an interpreter for each use."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["callgate", *map(str, args)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    assert (stop.value.code or 0) == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def cli_of(world, *args, status=0):
    with mock.patch.dict("os.environ", CALLGATE_DIR=str(world.home.path)):
        return cli(*args, status=status)


def is_plain(text):
    """Nothing in it can move a terminal's cursor or reorder a line."""
    return text.replace("\n", "").isprintable()
