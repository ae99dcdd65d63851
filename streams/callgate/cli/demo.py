"""`callgate demo`."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.output import say
from callgate.errors import UsageError, needs_extra

if TYPE_CHECKING:
    from callgate.client.state_directory import StateDirectory

app = typer.Typer()


@app.command()
def demo(
    broker: Annotated[str, typer.Option(help="Tell it through this Kafka (HOST:PORT) and a real worker.")] = "",
    serve: Annotated[bool, typer.Option("--serve", help="Open the console on a run that waits for you.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The console's port.")] = 8780,
) -> None:
    """Watch an agent be allowed, held and refused, and the record be proved. It needs no set-up."""
    import callgate
    from callgate.cli import demo_scenario

    if serve:  # before anything is created
        with needs_extra("server"):
            import callgate.web.server

    directory = _state_directory(broker)
    with _worker(directory, broker), callgate.connect(directory=directory.path, scope=demo_scenario.SCOPE) as gate:
        scenario = demo_scenario.Scenario(gate)
        if serve:
            scenario.in_the_console(port)
        else:
            scenario.in_the_terminal(directory)
    prefix = "" if directory.path == _state_directory("").path else f"CALLGATE_DIR={directory.path} "
    say()
    say(f"The log is still there. Look at it with: {prefix}callgate runs")


def _state_directory(broker: str) -> "StateDirectory":
    """Choose the demo's state directory, so that it neither joins a shared deployment nor replaces an embedded one."""
    from callgate.client.credentials import SQLITE
    from callgate.client.state_directory import StateDirectory

    directory = StateDirectory()
    if broker:
        vacant = os.environ.get("CALLGATE_DIR") and not directory.exists()
        return directory if vacant else StateDirectory(directory.path / f"demo-{os.urandom(4).hex()}")
    return (
        StateDirectory(directory.path / "demo")
        if directory.exists() and not directory.credentials().address.startswith(SQLITE)
        else directory
    )


@contextmanager
def _worker(directory: "StateDirectory", broker: str) -> Iterator[None]:
    if not broker:
        yield
        return
    with needs_extra("worker"):
        import faust  # noqa: F401

    prefix = f"callgate-demo-{os.urandom(4).hex()}"
    directory.create_on_kafka(broker, prefix, partitions=1)
    say(f"Created the topics {prefix}.* at {broker}. Starting a worker...")
    command = [sys.executable, "-m", "callgate", "worker", "--credentials", str(directory.gate)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stderr
            said = []
            for line in worker.stderr:
                if " ready: " in line:
                    break
                said.append(line)
            else:
                raise UsageError(f"the worker did not start:\n{''.join(said)}")
            threading.Thread(target=worker.stderr.read, daemon=True).start()  # a full pipe would stop it
            yield
        finally:
            worker.terminate()
            worker.wait()
