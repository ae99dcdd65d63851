"""`callgate init`."""

from typing import Annotated

import typer

from callgate.cli.options import Json
from callgate.cli.output import say, say_json
from callgate.errors import UsageError

app = typer.Typer()


@app.command()
def init(
    broker: Annotated[str, typer.Option(help="Kafka's HOST:PORT. Without it, the log is one SQLite file.")] = "",
    prefix: Annotated[str, typer.Option(help="What the topics' names start with.")] = "callgate",
    partitions: Annotated[int, typer.Option(min=1, help="On Kafka; it can never be changed.")] = 4,
    replicas: Annotated[int | None, typer.Option(min=1, help="Default: 3, or as many as there are brokers.")] = None,
    as_json: Json = False,
) -> None:
    """Create a deployment, with its keys in CALLGATE_DIR or ./.callgate."""
    from callgate.client.state_directory import StateDirectory

    directory = StateDirectory()
    if broker:
        directory.create_on_kafka(broker, prefix, partitions, replicas)
    elif directory.exists():
        raise UsageError(f"{directory.path} already holds a deployment: set CALLGATE_DIR to another folder")
    else:
        directory.create_embedded()
    trust = directory.credentials().trust()
    if as_json:
        say_json({"deployment": trust.deployment.hex(), "folder": str(directory.path), "root": trust.root.hex()})
        return
    say(f"Created deployment {trust.deployment.hex()[:16]} in {directory.path}")
    say("  root.pub    is all that an auditor needs to trust")
    say("  root.key    only certifies gates and admins: move it offline")
    say("  admin.json  applies policies and registers keys")
    say("  gate.json   signs the ledger")
    if broker:
        say("If Kafka has ACLs, give each of its users a role: callgate acl USER --role ROLE")
    say(f"Next: {'callgate worker, then ' if broker else ''}callgate policy apply FILE")
