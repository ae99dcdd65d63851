"""A connection to one deployment: its log, whom to trust there, and the way to its gate."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Self

from callgate.client.credentials import HTTP, SQLITE, Credentials, read_credentials
from callgate.client.modes import BLOCKING, WaitMode
from callgate.client.state_directory import StateDirectory
from callgate.client.transport.embedded import EmbeddedTransport
from callgate.client.transport.envelope import Envelope
from callgate.client.transport.http import HttpTransport
from callgate.client.transport.http_log import HttpLog
from callgate.client.transport.protocol import Transport
from callgate.clock import wall_clock
from callgate.errors import CallgateError, LedgerDamaged, LogUnavailable, Refused, UsageError
from callgate.ledger.gate_view import GateView, GateViews
from callgate.ledger.keyring import Keyring
from callgate.log.protocol import Log, Record, run_now
from callgate.log.search import newest
from callgate.log.sqlite.log import SqliteLog
from callgate.policy.policy import Policy
from callgate.proof.seals import BadSeal, Signer
from callgate.proof.trust import PartitionRef
from callgate.records.codec import decode
from callgate.records.entries import decode_entry
from callgate.records.events import Control, Event, Result
from callgate.records.ledger import Block, BlockBody, Entry
from callgate.records.reasons import Reason, explain_code
from callgate.records.routing import partition_of
from callgate.records.verdicts import Answer

TIMEOUT = 15.0


def open_log(credentials: Credentials, clock: Callable[[], int] = wall_clock) -> Log:
    if credentials.address.startswith(HTTP):
        return HttpLog(credentials, clock)
    if credentials.address.startswith(SQLITE):
        path = Path(credentials.address.removeprefix(SQLITE))
        if not path.exists():
            raise LedgerDamaged(f"{path} is gone: restore it from a backup, or remove its folder to start afresh")
        return SqliteLog(path)
    from callgate.log.kafka.broker import Broker
    from callgate.log.kafka.log import KafkaLog

    return KafkaLog(Broker(address=credentials.address), credentials.prefix)


class Connection:
    def __init__(self, credentials: Credentials, timeout: float = TIMEOUT, clock: Callable[[], int] = wall_clock):
        self.credentials, self.timeout = credentials, timeout
        self.trust = credentials.trust()
        self.log = open_log(credentials, clock)
        self.transport: Transport
        if isinstance(self.log, SqliteLog):
            gate = read_credentials(StateDirectory(self.log.path.parent).gate).signer()
            self.transport = EmbeddedTransport(self.log, self.partition_ref(0), gate, clock)
        elif isinstance(self.log, HttpLog):
            self.transport = HttpTransport(self.log, self.trust, clock)
        else:
            from callgate.client.transport.kafka import KafkaTransport

            self.transport = KafkaTransport(self.log, self.trust, clock)
        self._views = GateViews(self.log, self.trust)

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.transport, EmbeddedTransport)

    def acting_as(self, credentials: Credentials) -> Self:
        """The same log and transport under other credentials. It ends with this connection, and is not closed."""
        other = copy(self)
        other.credentials = credentials
        return other

    def close(self) -> None:
        self.transport.close()
        self.log.run(self.log.close())

    def partition(self, scope: str) -> int:
        return partition_of(scope, self.trust.partitions)

    def within(self, scope: str) -> str:
        """Check that these credentials may use a scope, and return it. For "", return the widest that they may."""
        own = self.credentials.scope
        if own and scope not in ("", own):
            raise UsageError(f"these credentials are for the scope {own}, not {scope}")
        return scope or own

    def partitions(self, scope: str) -> list[int]:
        """The partitions that hold a scope's entries. The scope named "" is in all of them."""
        return [self.partition(scope)] if scope else list(range(self.trust.partitions))

    def partition_ref(self, partition: int) -> PartitionRef:
        return PartitionRef(self.trust, partition)

    def partition_for(self, event: Event) -> int:
        return event.partition if isinstance(event, Control) and not event.scope else self.partition(event.scope)

    def envelope(self, signer: Signer, event: Event, payload: bytes = b"") -> Envelope:
        return Envelope(signer, self.partition_for(event), event, payload)

    async def ask(self, mode: WaitMode, signer: Signer, event: Event, payload: bytes = b"") -> Answer:
        try:
            return await mode.ask(self.transport, self.envelope(signer, event, payload), self.timeout)
        except TimeoutError:
            raise LogUnavailable(
                f"no gate answered within {self.timeout:g} s through {self.credentials.address}: "
                "check that it can be reached and that `callgate worker` is running"
            ) from None

    def post(self, signer: Signer, event: Result) -> None:
        """Send a result without waiting for the gate's answer."""
        envelope = self.envelope(signer, event)
        envelope.answer.cancel()
        self.transport.post(envelope)

    def command(self, signer: Signer, event: Event, payload: bytes = b"") -> Answer:
        """Send an event and wait. A refusal is raised with its reason, so this must never serve a model."""
        try:
            answer = run_now(self.ask(BLOCKING, signer, event, payload))
        except LogUnavailable as error:
            raise LogUnavailable(f"{error}. It may still take effect, or in part: do it again to be sure") from None
        if answer.decision == "BLOCK":
            reason = self.reason(answer)
            raise Refused(f"refused: {reason.message}", reason.code)
        return answer

    def view(self, partition: int) -> GateView:
        """The gate's present state. It takes the right to read the ledger."""
        if isinstance(self.transport, EmbeddedTransport):
            return self.transport.view()
        return self._views.current(partition)

    @property
    def sees_policy(self) -> bool:
        """Whether `policy` is sure to be allowed."""
        return self.is_embedded or bool(self.credentials.certificate)

    def policy(self, scope: str) -> Policy | None:
        """The policy in force. As `view` does, it takes the right to read the ledger."""
        return self.view(self.partition(scope)).policy(scope)

    def reason(self, answer: Answer) -> Reason:
        """Why one of our events was refused, as far as these credentials may know."""
        if isinstance(self.transport, HttpTransport) and (told := self.transport.reasons.pop(answer.event, None)):
            return told

        def find(records: list[Record]) -> tuple[bytes, bytes] | None:
            for record in records:
                try:
                    self.trust.from_gate("block", record.value, record.seal)
                except BadSeal:
                    continue
                body = decode(decode(record.value, Block).body, BlockBody)
                index = answer.sequence - decode(body.entries[0], Entry).sequence
                if 0 <= index < len(body.entries) and answer.event.encode() in body.entries[index]:
                    return body.entries[index], body.private[index]
            return None

        try:
            found = self.log.run(newest(self.log, "ledger", answer.partition, find))
        except CallgateError:
            found = None
        if found is None:
            return Reason("", "", f"an operator can see why in entry {answer.sequence} of the ledger")
        leaf, stored = found
        decoded = decode_entry(
            leaf, self.log.run(Keyring(self.log, answer.partition).decrypt(stored)) if stored else None
        )
        return decoded.reasons[0] if decoded.private else explain_code(decoded.entry.code)
