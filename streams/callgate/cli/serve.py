"""`callgate serve`."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Credentials, opened
from callgate.cli.output import say
from callgate.errors import LogUnavailable, Refused, needs_extra

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from callgate.web.server import Server

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8780,
    url: Annotated[str, typer.Option(envvar="CALLGATE_URL", help="Where people reach it, behind a proxy.")] = "",
    allow_host: Annotated[list[str] | None, typer.Option(help="Another name that it answers to.")] = None,
    webhook: Annotated[
        str, typer.Option(envvar="CALLGATE_WEBHOOK", help="Notify of holds, signed with CALLGATE_WEBHOOK_SECRET.")
    ] = "",
    slack: Annotated[str, typer.Option(envvar="CALLGATE_SLACK", help="Notify of holds by this incoming webhook.")] = "",
    links: Annotated[bool, typer.Option(help="Print sign-in links.")] = True,
    credentials: Credentials = None,
) -> None:
    """Run the HTTP API and the console."""
    with needs_extra("server"):
        from callgate.web.notifications import Channel, Slack, Webhook
        from callgate.web.server import Server

    channels: list[Channel] = [Slack(slack)] if slack else []
    channels += [Webhook(webhook, os.environ.get("CALLGATE_WEBHOOK_SECRET", ""))] if webhook else []
    with opened(credentials) as gate:
        server = Server(gate, host, port, url=url, hosts=allow_host or (), channels=channels, tracing=_tracing())
        say(f"callgate is at {server.url}")
        server.run(_print_links if links else None)


def _print_links(server: "Server") -> None:
    say("Sign in with your own link, and keep it to yourself. `callgate keys link NAME` makes more.")
    say(f"  {server.gate.connection.credentials.principal} (freezes, cannot approve): {server.admin_link()}")
    # Whoever can start an embedded server can already sign as anybody. On Kafka, people are let in singly.
    told: set[str] = set()
    while server.gate.connection.is_embedded and not server.watcher.stopping.is_set():
        with suppress(LogUnavailable):
            for name in sorted(set(server.approvers()) - told):  # the policy may come, or change, later
                try:
                    say(f"  {name} (approves): {server.link(name)}")
                except Refused:
                    say(f"  {name}: the link was revoked")
                told.add(name)
        server.watcher.stopping.wait(1)


def _tracing() -> "TracerProvider | None":
    """Return a provider of traces if OpenTelemetry's environment variables name an endpoint."""
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return None
    with needs_extra("otel"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import resources, trace
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME", "callgate")
    provider = trace.TracerProvider(resource=resources.Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
