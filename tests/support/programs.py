"""Programs and packages beyond the project's own that some tests need. `.ci/run` installs them all."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("CALLGATE_TOOLS") or Path.home() / ".cache" / "callgate-tests")


def missing(what):
    """A test that cannot run skips and says why, except in CI, where that would hide it."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"needs {what}; .ci/run installs it", allow_module_level=True)


def program(name):
    return shutil.which(name, path=os.pathsep.join([str(TOOLS / "bin"), os.environ["PATH"]])) or missing(name)


def installed(relative):
    """A file or folder that a script in .ci/setup has put in the tools folder."""
    return TOOLS / relative if (TOOLS / relative).exists() else missing(relative)


def package(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(name)
