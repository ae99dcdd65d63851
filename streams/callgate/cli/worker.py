"""`callgate worker`, `callgate doctor` and `callgate acl`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.options import Credentials, Json
from callgate.cli.output import say, say_json
from callgate.errors import UsageError, needs_extra

app = typer.Typer()


class WorkerRole(StrEnum):
    gate = "gate"
    correlator = "correlator"
    assurance = "assurance"


@app.command()
def worker(
    role: Annotated[list[WorkerRole] | None, typer.Option(help="May be repeated. Default: all three.")] = None,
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
    from callgate.client.state_directory import StateDirectory
    from callgate.log.kafka.log import KafkaLog

    directory = StateDirectory()
    if not credentials and not directory.gate.exists():
        raise UsageError(f"there is no {directory.gate}: run `callgate init --broker HOST:PORT`, or pass --credentials")
    found = read_credentials(credentials or directory.gate)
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
    roles = [each.value for each in WorkerRole if each in (role or WorkerRole)]
    metrics_at = (metrics_host, metrics_port) if metrics_port else None
    try:
        # Not asyncio.run, which would wait for what Faust leaves waiting on a broker that has frozen.
        asyncio.new_event_loop().run_until_complete(work(log, found.trust(), found.signer(), roles, metrics_at))
    finally:
        logging.disable()


@app.command()
def doctor(credentials: Credentials = None, as_json: Json = False) -> None:
    """Name each setting that would lose evidence or grants, and its fix. Exits with 1 if there is one."""
    from callgate.audit.doctor import examine
    from callgate.client.connection import open_log
    from callgate.client.credentials import read_credentials
    from callgate.client.state_directory import StateDirectory
    from callgate.log.kafka.diagnose import merged

    directory = StateDirectory()
    found = read_credentials(credentials) if credentials else directory.credentials()
    secrets = [directory.admin, directory.gate, directory.root_key, *sorted(directory.path.glob("keys/*/*.json"))]
    log = open_log(found)
    try:
        findings, advice = log.run(
            examine(log, found.trust(), [credentials or directory.admin, *secrets], directory.root_key)
        )
    finally:
        log.run(log.close())
    if as_json:
        say_json({"findings": [each._asdict() for each in findings], "advice": [each._asdict() for each in advice]})
    else:
        faults = merged(findings)
        for label, each in [*(("FAIL  ", each) for each in faults), *(("advice", each) for each in advice)]:
            say(label, each)
        say(f"{len(faults)} to fix." if faults else "Nothing here would lose evidence or grants.")
    raise typer.Exit(1 if findings else 0)


@app.command()
def acl(
    user: Annotated[str, typer.Argument(help="A SASL user, or a certificate's subject.")],
    role: Annotated[
        list[str], typer.Option(help="agent, approver, executor, admin, auditor, or a worker's. May be repeated.")
    ],
    broker: Annotated[str, typer.Option(help="Kafka's HOST:PORT. Sign in as one of its administrators.")],
    prefix: Annotated[str, typer.Option(help="What the topics' names start with.")] = "callgate",
    byte_rate: Annotated[
        int | None, typer.Option(min=1, help="What a client role may write each second. Default: 1 MiB.")
    ] = None,
) -> None:
    """Give a Kafka user the ACLs and the quota of a role."""
    import asyncio

    from callgate.log.kafka.acls import acls, grant
    from callgate.log.kafka.broker import Broker
    from callgate.log.kafka.quotas import BYTE_RATE

    counts = {each: len(acls(prefix, each)) for each in role}
    for each, count in counts.items():
        asyncio.run(grant(Broker(address=broker), prefix, each, user, byte_rate or BYTE_RATE))
        say(f"Gave {user} the {count} ACLs of the role {each}")


def _set_up_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("callgate.worker").setLevel(logging.INFO)
    logging.getLogger("callgate.gate").setLevel(logging.INFO)
    # Faust's services log each step of their lives under the names of the modules that extend them.
    for module in ("app", "driver"):
        logging.getLogger(f"callgate.worker.{module}").setLevel(logging.ERROR)
    # It reports every retry and rebalance as an error. What lasts reaches us as an exception.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
