"""The one route for finishing a call, as `guard.py` is the one for starting it.

A call that has started ends in one of four ways:

- `report` records its result or error, and gives what may be shown of it.
- `not_started` records that the tool never ran after all, which frees what the call had reserved.
- `unknown` records that nobody can tell what came of it.
- `interrupted` does the same without waiting, for a caller that is being cancelled or closed.

If none of them reaches the gate, the call's deadline makes its outcome unknown. Nothing here can make a tool run, and
nothing here raises an error that reads as a refusal, because a model that was told so would try again.
"""

import time
from contextlib import suppress
from decimal import Decimal
from hashlib import sha256

from callgate.client.connection import Connection
from callgate.client.modes import WaitMode
from callgate.errors import OutcomeUnknown, ResultWithheld
from callgate.proof.seals import Signer
from callgate.records.events import Result, ResultStatus
from callgate.records.payload import MAX_PAYLOAD, mask
from callgate.records.verdicts import Verdict


class StartedCall:
    """A call whose outcome is still to be recorded. Get one from `Guard.start` or `Guard.resume`.

    It times the tool from its own creation, unless `elapsed` gives the seconds that somebody else measured.
    """

    def __init__(
        self, connection: Connection, signer: Signer, scope: str, run: str, call: str, nonce: bytes,
        elapsed: float | None = None,
    ) -> None:  # fmt: skip
        self._connection, self._signer, self._scope, self._nonce = connection, signer, scope, nonce
        self.run, self.id = run, call
        self._began, self._elapsed = time.monotonic(), elapsed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began if self._elapsed is None else self._elapsed

    def stop_timer(self) -> None:
        """Fix the tool's time, so that the work of encoding its result does not count against it."""
        self._elapsed = self.elapsed

    async def report(
        self,
        mode: WaitMode,
        status: ResultStatus,
        payload: bytes,
        cost: Decimal | int | float | None = None,
        oversize: tuple[int, str] | None = None,
    ) -> bytes | None:
        """Record the outcome. Returns a masked payload to show in its place, or None if it may be shown as it is.

        `oversize` is the size and SHA-256 of a payload that was too large to keep. Raises ResultWithheld if nothing
        may be shown, and OutcomeUnknown if the outcome is not on record.
        """
        event = self._result(status)
        event.elapsed = int(self.elapsed * 1e6)
        if cost is not None:
            event.cost = _cost_text(cost)
        if len(payload) > MAX_PAYLOAD:
            oversize = len(payload), sha256(payload).hexdigest()
        if oversize:
            event.oversize, payload = oversize[0], b'{"sha256":"%s"}' % oversize[1].encode()
        try:
            answer = await self._connection.ask(mode, self._signer, event, payload)
        except Exception as error:
            raise OutcomeUnknown(self.run, self.id) from error
        if not isinstance(answer, Verdict) or answer.decision != "ALLOW":
            known = answer.state in ("withheld", "succeeded", "failed")
            raise (ResultWithheld if known else OutcomeUnknown)(self.run, self.id)
        return mask(payload, list(zip(answer.mask[::2], answer.mask[1::2], strict=True))) if answer.mask else None

    async def not_started(self, mode: WaitMode) -> None:
        """Record that the tool never ran. The caller must be sure of it, because the call can then be granted again."""
        self._elapsed = 0
        await self.report(mode, "not_started", b"")

    async def unknown(self, mode: WaitMode) -> None:
        """Record that the tool may or may not have had its effect."""
        await self.report(mode, "unknown", b"")

    def interrupted(self) -> None:
        """Record an unknown outcome without waiting for the gate's answer."""
        self._connection.post(self._signer, self._result("unknown"))

    def _result(self, status: ResultStatus) -> Result:
        return Result(scope=self._scope, run=self.run, call=self.id, nonce=self._nonce, status=status)


def _cost_text(cost: object) -> str:
    """Write a cost with at most 18 decimals. A value that is not an amount becomes text that the gate refuses."""
    if isinstance(cost, Decimal | int | float):
        with suppress(ArithmeticError, ValueError):
            if 0 <= (amount := Decimal(str(cost))) < 10**18:
                return f"{amount:z.18f}".rstrip("0").rstrip(".")
    return "?"
