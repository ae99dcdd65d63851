"""The Go example, built with the caches that .ci/setup fills."""

import os
import subprocess
from pathlib import Path

from tests.support.programs import program

ROOT = Path(__file__).parents[2]


def go(*arguments):
    env = os.environ | {"CGO_ENABLED": "0"}
    done = subprocess.run(
        [program("go"), *arguments], cwd=ROOT / "examples/go", env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def client(folder):
    """The start of a command line."""
    go("build", "-buildvcs=false", "-o", folder / "go-client", ".")
    return [folder / "go-client", "-schemas", ROOT / "schemas"]
