"""What principals do outside runs: answer holds, delegate, and give facts and effects."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from callgate.client.connection import Connection
from callgate.client.durations import Duration, microseconds, time_to_live
from callgate.client.event_fields import narrowed, need_sendable
from callgate.client.feeds import Inbox
from callgate.client.signature import encode_arguments
from callgate.errors import ApprovalPending
from callgate.proof.seals import Signer
from callgate.records.calls import Call
from callgate.records.events import Approval, Delegation, Effect, Event, Fact, Revocation
from callgate.records.ledger import CallState
from callgate.records.times import SECOND

if TYPE_CHECKING:
    from callgate.client.authorizers import Authorizer, AuthorizerPoller

Held = Call | ApprovalPending | str


class _Principal:
    def __init__(self, connection: Connection, signer: Signer, name: str, scope: str) -> None:
        self._connection, self._signer, self.name, self.scope = connection, signer, name, scope

    def _send(self, event: Event, payload: dict[str, Any] | None = None) -> CallState:
        """Send an event, and give the state of its call. A refusal raises Refused, with the reason."""
        event.scope = event.scope or self.scope
        need_sendable(event)
        return self._connection.command(self._signer, event, encode_arguments(payload) if payload else b"").state


class Approver(_Principal):
    def __init__(self, connection: Connection, signer: Signer, name: str, scope: str) -> None:
        super().__init__(connection, signer, name, scope)
        self.inbox = Inbox(connection, scope)

    def pending(self, wait: float = 0) -> list[Call]:
        """The held calls of this scope, with their exact arguments. With `wait`, wait that long for a first one."""
        deadline = time.monotonic() + wait
        held = self._held(0)
        while not held and (left := deadline - time.monotonic()) > 0:
            held = self._held(min(left, 0.1))
        return held

    def approve(self, call: Held, note: str = "") -> CallState:
        """Approve a held call. Returns "approved", or "held" where more approvals are needed."""
        return self._answer(call, True, note)

    def reject(self, call: Held, note: str = "") -> CallState:
        return self._answer(call, False, note)

    def answering(
        self, authorizer: "Authorizer", *, role: str, timeout: Duration = 10, concurrency: int = 32
    ) -> "AuthorizerPoller":
        """Inside `with`, put each hold that needs `role` to a program, and vote as it says."""
        from callgate.client.authorizers import AuthorizerPoller

        seconds = microseconds(timeout) / SECOND
        return AuthorizerPoller(
            self._connection, self.scope, self.name, self._answer, authorizer, role, seconds, concurrency
        )

    async def apending(self, wait: float = 0) -> list[Call]:
        return await asyncio.to_thread(self.pending, wait)

    async def aapprove(self, call: Held, note: str = "") -> CallState:
        return await asyncio.to_thread(self.approve, call, note)

    async def areject(self, call: Held, note: str = "") -> CallState:
        return await asyncio.to_thread(self.reject, call, note)

    def _held(self, wait: float) -> list[Call]:
        return [call for call in self.inbox.update(wait) if call.state == "held"]

    def _answer(self, held: Held, approve: bool, note: str) -> CallState:
        if isinstance(held, ApprovalPending):
            held = self.inbox.find(held.call, held.run)
        call = self.inbox.find(held) if isinstance(held, str) else held
        event = Approval(scope=call.scope, run=call.run, call=call.id, hold=call.hold, approve=approve)
        return self._send(event, {"note": note} if note else None)


class User(_Principal):
    def delegate(
        self,
        principal: str,
        *,
        ttl: Duration,
        tools: Sequence[str] | None = None,
        resources: Sequence[str] | None = None,
    ) -> None:
        """Let a principal start runs with `on_behalf_of=` this user."""
        event = Delegation(delegate=principal, ttl=time_to_live(ttl))
        event.tools, event.resources = narrowed("tools", tools), narrowed("resources", resources)
        self._send(event)

    def revoke(self, principal: str) -> None:
        """Take the delegation back, from the runs that use it too."""
        self._send(Revocation(run="", user=self.name, delegate=principal))


class Source(_Principal):
    def give(self, name: str, key: str, value: Any = True, *, ttl: Duration | None = None, run: str = "") -> None:
        """Give a fact to the scope, or to one run. The policy says which roles may give to which set."""
        self._send(Fact(run=run, name=name, ttl=time_to_live(ttl)), {"key": key, "value": value})

    def effect(self, tool: str, key: str = "", details: dict[str, Any] | None = None) -> None:
        """Report, as the target system, that something happened. `key` is the call's idempotency key, if it had one.

        An effect that no grant covers is recorded as a finding, and raises Refused.
        """
        run, _, call = key.rpartition("/")
        self._send(Effect(run=run, call=call, tool=tool), details)
