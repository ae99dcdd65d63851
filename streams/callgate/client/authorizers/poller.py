"""Puts each held call to an authorizer, and sends its answer to the gate as an approver's vote."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from callgate.client.authorizers.question import Authorizer, Veto, question_of
from callgate.client.authorizers.service import Service
from callgate.client.connection import Connection
from callgate.client.modes import AWAITING
from callgate.client.poller import Poller
from callgate.client.tools import invoke
from callgate.errors import Refused, UsageError
from callgate.records.calls import Call
from callgate.records.times import SECOND

# Sends the approver's answer on a held call: whether it approves, and a note. It blocks, and may raise Refused.
CastVote = Callable[[Call, bool, str], object]

# The share of a hold's remaining time that the authorizer gets. The rest is for recording why it was refused.
_SHARE = 0.9

logger = logging.getLogger("callgate")


class AuthorizerPoller(Poller):
    """Made by `Approver.answering`. It only ever votes on a hold, so the gate still decides the call afterwards."""

    def __init__(
        self,
        connection: Connection,
        scope: str,
        approver: str,
        cast_vote: CastVote,
        authorizer: Authorizer,
        role: str,
        timeout: float,
        concurrency: int,
    ) -> None:
        super().__init__(connection, scope, concurrency)
        if timeout <= 0:
            raise UsageError("an authorizer's timeout is longer than 0")
        if (policy := self._policy()) and role not in policy.principals.get(approver, ()):
            raise UsageError(f"{approver} does not have the role {role}: list it under the policy's principals")
        self._approver, self._authorizer, self._role, self._timeout = approver, authorizer, role, timeout
        self._cast_vote = cast_vote
        self._asking: set[int] = set()

    def _wants(self, call: Call) -> bool:
        answered = any(vote.principal == self._approver and vote.entry > call.hold for vote in call.votes)
        return call.state == "held" and not answered and any(need.role == self._role for need in call.needs)

    async def _handle(self, call: Call) -> None:
        # Another approver's vote gives the same hold a new record.
        if call.hold in self._asking or (left := self._time_left(call)) <= 0:
            return
        self._asking.add(call.hold)
        try:
            objection = await self._objection(call, min(self._timeout, left * _SHARE))
            await asyncio.to_thread(self._cast_vote, call, not objection, objection)
            logger.info("%s %s: %s", call.tool, call.id, f"refused, {objection}" if objection else "approved")
        except Refused as refusal:
            logger.warning("the answer on %s %s was %s", call.tool, call.id, refusal)
        finally:
            self._asking.discard(call.hold)

    def _time_left(self, call: Call) -> float:
        until = min(need.until for need in call.needs if need.role == self._role)
        return (until - self._connection.transport.now()) / SECOND

    async def _objection(self, call: Call, timeout: float) -> str:
        """Ask the authorizer, and give the reason for its refusal. The reason is empty only if it said yes."""
        try:
            async with asyncio.timeout(timeout):
                answer = await invoke(AWAITING, partial(self._authorizer, question_of(call)))
        except Veto as veto:
            return str(veto)[:2000] or "the authorizer said no"
        except TimeoutError:
            return f"the authorizer gave no answer within {timeout:.2g} s"
        except Exception as error:  # its text may hold the authorizer's own credentials
            return f"the authorizer raised {type(error).__name__}"
        if answer is True:
            return ""
        return "the authorizer said no" if answer is False else "the authorizer's answer is not a boolean"

    async def _close(self) -> None:
        if isinstance(self._authorizer, Service):
            await self._authorizer.aclose()
