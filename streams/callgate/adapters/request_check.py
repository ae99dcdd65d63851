"""The check that a request to a model offers only guarded tools, made where an HTTP client is handed its body.

Settings, extra bodies and middleware can all add tools, and each release of a framework adds more ways. The body is
the one place where they all show. An adapter opens a `checking` block round its framework's call to the model, and
says which tools it guards. Requests that are made outside such a block are not read.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from callgate.adapters.bypasses import names_in, refuse_bypasses
from callgate.adapters.offered_tools import offered_in
from callgate.errors import UsageError

HOSTED = "is run by the model's provider"

# Where each HTTP library is given a body. Requests and botocore send through urllib3.
_CLIENTS = (
    ("httpx", "Request", "__init__"),
    ("httpx2", "Request", "__init__"),
    ("aiohttp", "ClientSession", "_request"),
    ("urllib3", "HTTPConnectionPool", "urlopen"),
)
_BODY_PARAMETERS = ("json", "content", "data", "body")

# A request to a model has one of these members.
_CONVERSATION = ("messages", "message", "input", "contents", "prompt")

# LiteLLM adds these functions, for structured output and to fill a list that may not be empty. They run nothing.
_PLACEHOLDERS = ("json_tool_call", "dummy_tool")


@dataclass
class RequestCheck:
    """Refuses a request that offers an unguarded tool.

    `functions` names those that are guarded or run nothing. With None, only hosted tools are refused.
    """

    functions: Collection[str] | None
    unsafe_allow: Collection[str]
    refusal: UsageError | None = None

    def __call__(self, body: Mapping[str, Any]) -> None:
        try:
            refuse_bypasses(self._bypasses(body), ())
        except UsageError as refusal:
            self.refusal = refusal
            raise

    def _bypasses(self, body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        for tool in offered_in(body):
            if not tool.names.isdisjoint(names_in(self.unsafe_allow)):
                continue
            if tool.is_hosted:
                yield tool.name, HOSTED
            elif self.functions is not None and tool.name not in self.functions and tool.name not in _PLACEHOLDERS:
                yield tool.name, "is offered to the model, and is not one of the guarded tools"


Finder = Callable[[], RequestCheck | None]

_current: ContextVar[Finder | None] = ContextVar("callgate_check", default=None)
_fallbacks: list[Finder] = []


@contextmanager
def checking(check: RequestCheck | None) -> Iterator[None]:
    """Check the requests that are made in this block or, with None, leave them alone."""
    if check:
        _watch_clients()
    token = _current.set(lambda: check)
    try:
        yield
    except Exception as error:
        # Some clients report whatever was raised while they sent a request as a fault of the connection.
        if check and check.refusal and error is not check.refusal:
            raise check.refusal from None
        raise
    finally:
        _current.reset(token)


def add_fallback_check(find: Finder) -> None:
    """Ask `find` for a check of each request outside a `checking` block, where no adapter wraps the model."""
    _watch_clients()
    if find not in _fallbacks:
        _fallbacks.append(find)


@cache
def _watch_clients() -> None:
    for package, name, method in _CLIENTS:
        if find_spec(package):
            owner = getattr(import_module(package), name)
            setattr(owner, method, _watched(getattr(owner, method)))


def _watched(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        for find in [finder] if (finder := _current.get()) else _fallbacks:
            if (check := find()) and (body := _body_in(kwargs)):
                check(body)
        return original(*args, **kwargs)

    return watched


def _body_in(arguments: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The body, if it is a request to a model and not, say, the upload of a file or of a trace."""
    for body in map(arguments.get, _BODY_PARAMETERS):
        if isinstance(body, str | bytes | bytearray):
            with suppress(ValueError):
                body = json.loads(body)
        if isinstance(body, Mapping) and any(member in body for member in _CONVERSATION):
            return body
    return None
