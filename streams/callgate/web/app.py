"""Joins the routes into one application. `python -m callgate.web.app` prints schemas/openapi.json."""

import json
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from callgate.web import agents, deployment, http_errors, relay_events, relay_reads, runs
from callgate.web.access import Anyone, Reader
from callgate.web.models import ErrorResponse

_CONSOLE = Path(__file__).parent / "console"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

router = APIRouter(tags=["server"])


@router.get("/healthz", response_class=PlainTextResponse)
async def health(request: Request) -> PlainTextResponse:
    """`ok`, or 503 while the log cannot be followed."""
    return PlainTextResponse("unavailable\n", 503) if request.app.state.watcher.fault else PlainTextResponse("ok\n")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(caller: Reader, request: Request) -> Response:
    """Prometheus metrics of the credential's scope."""
    return Response(request.app.state.metrics.text(caller.scope), media_type="text/plain; version=0.0.4")


@router.get("/openapi.json")
def openapi(_: Anyone, request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document


@router.get("/", include_in_schema=False)
@router.get("/console/{name}", include_in_schema=False)
def console(name: str = "index.html") -> Response:
    """The pages hold no data, and must load before anybody can sign in."""
    for file in _CONSOLE.iterdir():
        if file.name == name and file.suffix in _TYPES:
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
    raise http_errors.HttpError(404, "not-found", "there is no such file")


def create_app() -> FastAPI:
    app = FastAPI(
        title="callgate",
        version="1",
        description="Decide each of an agent's tool calls, and see what happened. See docs/http.md.",
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": ErrorResponse, "description": "Refused or failed."}},
    )
    http_errors.install(app)
    for each in (relay_events.router, agents.router, runs.router, deployment.router, relay_reads.router, router):
        app.include_router(each)
    return app


if __name__ == "__main__":
    print(json.dumps(create_app().openapi(), indent=1))
