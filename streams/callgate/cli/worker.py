"""`callgate worker` and `callgate doctor`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from callgate.errors import UsageError, needs_extra

app = typer.Typer()


class Role(StrEnum):
    gate = "gate"
    correlator = "correlator"
    assurance = "assurance"


@app.command()
def worker(
    role: Annotated[list[Role] | None, typer.Option(help="May be repeated. Default: all three.")] = None,
    credentials: Annotated[
        Path | None,
        typer.Option(
            envvar="CALLGATE_CREDENTIALS", help="A gate's credentials. Default: the state folder's gate.json."
        ),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics and /healthz here.", show_default=False)
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address that they listen on.")] = "127.0.0.1",
) -> None:
    """Run the processors of a deployment on Kafka, until stopped. Start more workers to share its partitions."""
    import asyncio

    from callgate.client.connection import open_log
    from callgate.client.credentials import SQLITE, read_credentials
    from callgate.client.home import Home
    from callgate.log.kafka import KafkaLog

    home = Home()
    if not credentials and not home.gate.exists():
        raise UsageError(f"there is no {home.gate}: run `callgate init --broker HOST:PORT`, or pass --credentials")
    found = read_credentials(credentials or home.gate)
    if found.address.startswith(SQLITE):
        raise UsageError(
            "this deployment is embedded and needs no worker: each process that uses it acts as the gate. "
            "For one on Kafka, run `callgate init --broker HOST:PORT` with another CALLGATE_DIR"
        )
    with needs_extra("worker"):
        from callgate.worker.process import tune_collector, work

    log = open_log(found)
    assert isinstance(log, KafkaLog)
    _set_up_logging()
    tune_collector()
    roles = [each.value for each in Role if each in (role or Role)]
    asyncio.run(work(log, found.trust(), found.signer(), roles, (metrics_host, metrics_port) if metrics_port else None))


def _set_up_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("callgate.worker").setLevel(logging.INFO)
    logging.getLogger("callgate.gate").setLevel(logging.INFO)
    # Faust's services log each step of their lives under the names of the modules that extend them.
    for module in ("app", "driver"):
        logging.getLogger(f"callgate.worker.{module}").setLevel(logging.ERROR)
    # It reports every retry and rebalance as an error. What lasts reaches us as an exception.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
