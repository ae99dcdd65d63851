"""A connection to one deployment: its log, whom to trust there, and the way to its gate."""

import threading
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Self

from callgate.client.credentials import HTTP, SQLITE, Credentials, read_credentials
from callgate.client.embedded import Embedded
from callgate.client.home import Home
from callgate.client.modes import BLOCKING, Mode
from callgate.client.remote import Remote
from callgate.client.remote_log import RemoteLog
from callgate.client.transport import Letter, Transport
from callgate.errors import CallgateError, LedgerDamaged, LogUnavailable, Refused, UsageError
from callgate.log.partition import partition_of
from callgate.log.protocol import Log, Record, run_now
from callgate.log.search import newest
from callgate.log.sqlite import SqliteLog
from callgate.policy.policy import Policy
from callgate.processors.fold import Place
from callgate.processors.gate.answer import GATE
from callgate.processors.gate.codes import explain_code
from callgate.processors.gate.state import State
from callgate.proof.seals import BadSeal, Signer
from callgate.records.codec import decode
from callgate.records.events import Control, Event
from callgate.records.ledger import Block, BlockBody, Entry, Reason
from callgate.records.verdicts import Answer
from callgate.worker.clock import wall_clock
from callgate.worker.follower import Follower
from callgate.worker.keyring import Keyring
from callgate.worker.reader import place_of, posting_of

TIMEOUT = 15.0


def open_log(credentials: Credentials, clock: Callable[[], int] = wall_clock) -> Log:
    if credentials.address.startswith(HTTP):
        return RemoteLog(credentials, clock)
    if credentials.address.startswith(SQLITE):
        path = Path(credentials.address.removeprefix(SQLITE))
        if not path.exists():
            raise LedgerDamaged(f"{path} is gone: restore it from a backup, or remove its folder to start afresh")
        return SqliteLog(path)
    from callgate.log.broker import Broker
    from callgate.log.kafka import KafkaLog

    return KafkaLog(Broker(address=credentials.address), credentials.prefix)


class Connection:
    def __init__(self, credentials: Credentials, timeout: float = TIMEOUT, clock: Callable[[], int] = wall_clock):
        self.credentials, self.timeout = credentials, timeout
        self.trust = credentials.trust()
        self.log = open_log(credentials, clock)
        self.transport: Transport
        if isinstance(self.log, SqliteLog):
            gate = read_credentials(Home(self.log.path.parent).gate).signer()
            self.transport = Embedded(self.log, self.place(0), gate, clock)
        elif isinstance(self.log, RemoteLog):
            self.transport = Remote(self.log, self.trust, clock)
        else:
            from callgate.client.brokered import Brokered

            self.transport = Brokered(self.log, self.trust, clock)
        self._followers: dict[int, Follower[State]] = {}
        self._lock = threading.Lock()

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.transport, Embedded)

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
        """The scope that is asked for, which must be open to these credentials. For "", all that is."""
        own = self.credentials.scope
        if own and scope not in ("", own):
            raise UsageError(f"these credentials are for the scope {own}, not {scope}")
        return scope or own

    def partitions(self, scope: str) -> list[int]:
        """Where a scope's entries are. The scope named "" is everywhere."""
        return [self.partition(scope)] if scope else list(range(self.trust.partitions))

    def place(self, partition: int) -> Place:
        return place_of(self.trust, partition)

    def partition_for(self, event: Event) -> int:
        return event.partition if isinstance(event, Control) and not event.scope else self.partition(event.scope)

    def letter(self, signer: Signer, event: Event, payload: bytes = b"") -> Letter:
        return Letter(signer, self.partition_for(event), event, payload)

    async def ask(self, mode: Mode, signer: Signer, event: Event, payload: bytes = b"") -> Answer:
        try:
            return await mode.ask(self.transport, self.letter(signer, event, payload), self.timeout)
        except TimeoutError:
            raise LogUnavailable(
                f"no gate answered within {self.timeout:g} s through {self.credentials.address}: "
                "check that it can be reached and that `callgate worker` is running"
            ) from None

    def command(self, signer: Signer, event: Event, payload: bytes = b"") -> Answer:
        """For people and their programs, never for a model: a refusal is raised with its reason."""
        try:
            answer = run_now(self.ask(BLOCKING, signer, event, payload))
        except LogUnavailable as error:
            raise LogUnavailable(f"{error}. It may still take effect, or in part: do it again to be sure") from None
        if answer.decision == "BLOCK":
            reason = self.reason(answer)
            raise Refused(f"refused: {reason.message}", reason.code)
        return answer

    def state(self, partition: int) -> State:
        """The gate's present state, which takes the right to read the ledger. It must not be changed."""
        if isinstance(self.transport, Embedded):
            return self.transport.state()
        with self._lock:
            follower = self._followers.pop(partition, None)
            if follower is None:
                follower = Follower(self.log, self.place(partition), GATE)
                self.log.run(follower.start())
            self.log.run(follower.catch_up())
            self._followers[partition] = follower
            return follower.state

    @property
    def sees_policy(self) -> bool:
        """Whether `policy` is sure to be allowed."""
        return self.is_embedded or bool(self.credentials.certificate)

    def policy(self, scope: str) -> Policy | None:
        """The one in force. As `state` does, it takes the right to read the ledger."""
        return self.state(self.partition(scope)).policy_of(scope)

    def reason(self, answer: Answer) -> Reason:
        """Why one of our events was refused, as far as these credentials may know."""
        if isinstance(self.transport, Remote) and (told := self.transport.reasons.pop(answer.event, None)):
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
        posting = posting_of(
            leaf, self.log.run(Keyring(self.log, answer.partition).decrypt(stored)) if stored else None
        )
        return posting.private.reasons[0] if posting.private else explain_code(posting.entry.code)
