"""Identifies the program that a proxy or a hook works for, and ends its run when that program exits."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_LAUNCHERS = frozenset({"sh", "bash", "dash", "zsh", "fish", "cmd", "powershell", "pwsh"})
_POLL = 0.25


def client() -> psutil.Process:
    """Return the nearest ancestor that is neither a shell nor a launcher, such as uvx, that got our arguments."""
    process, arguments = psutil.Process(), sys.argv[1:]
    for process in psutil.Process().parents():
        with suppress(psutil.Error):
            is_shell = process.name().lower().removesuffix(".exe") in _LAUNCHERS
            if is_shell or (arguments and process.cmdline()[-len(arguments) :] == arguments):
                continue
        break
    return process


def identity(process: psutil.Process) -> str:
    """Name a process by its id and its start time, because ids are reused.

    Linux derives the start time from a boot time that can move, so the boot time is subtracted there.
    """
    started = process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
    return f"process-{process.pid}-{round(started * 100)}"


def end_run_after(process: psutil.Process, record: Path, principal: str, scope: str, credentials: Path | None) -> None:
    """Start a detached process that ends the run when `process` exits.

    A proxy cannot do this itself, because a client stops its proxies first, and may start them again.
    """
    arguments = [str(process.pid), str(record), principal, scope, str(credentials or "")]
    subprocess.Popen(
        [sys.executable, "-m", __name__, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=record.parent,
        start_new_session=True,
    )


def _watch(pid: str, record: str, principal: str, scope: str, credentials: str) -> None:
    path = Path(record)
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        while path.exists() and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL)
    run = path.read_text()
    path.unlink()
    if any(other.read_text() == run for other in path.parent.glob("conversation-*")):
        return  # it can be resumed, with all that it has read
    from callgate.client.gate import connect

    with connect(credentials=credentials, directory=path.parent.parent, scope=scope) as gate:
        gate.run(principal, id=run).end()


if __name__ == "__main__":
    _watch(*sys.argv[1:])
