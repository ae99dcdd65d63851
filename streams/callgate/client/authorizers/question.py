"""The interface of an authorizer: a function that takes a `Question`, and returns True to approve."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from callgate.errors import CallgateError
from callgate.records.calls import Call
from callgate.records.payload import parse


@dataclass(frozen=True)
class Question:
    """A held call. Only `args` and `call` are the model's choice; the gate has checked or derived the rest."""

    scope: str
    run: str
    call: str
    tool: str
    args: dict[str, Any]
    resource: str
    principal: str
    user: str  # whom the run acts for, or else its principal
    purpose: str


class Veto(CallgateError):
    """A no with its reason, which operators see and the model does not."""


# Only True is a yes. Any other value, any exception and silence are refusals.
Authorizer = Callable[[Question], bool | Awaitable[bool]]


def question_of(call: Call) -> Question:
    if call.masked or not call.args:
        raise Veto("the arguments were masked or erased, so an answer would be about another call")
    return Question(
        scope=call.scope,
        run=call.run,
        call=call.id,
        tool=call.tool,
        args=parse(call.args).value,
        resource=call.resource,
        principal=call.principal,
        user=call.on_behalf_of or call.principal,
        purpose=call.purpose,
    )
