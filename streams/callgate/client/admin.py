"""What an admin does: policies, keys, freezes, revocations and settling unknown outcomes."""

from collections.abc import Callable, Sequence

from msgspec import json
from msgspec.structs import replace

from callgate.client.connection import Connection
from callgate.client.credentials import Credentials
from callgate.client.signature import encode_arguments
from callgate.errors import Refused, UsageError
from callgate.ledger.gate_view import KeyRegistration, ScopeView
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from callgate.proof.keys import SecretKey
from callgate.records import events
from callgate.records.events import Control, KeyKind, Settlement


class Admin:
    """The scope "" means the whole deployment: the command goes to every partition, and each must accept it."""

    def __init__(self, connection: Connection, protect: Sequence[str] = ()) -> None:
        if not connection.credentials.certificate:
            raise UsageError(f"this takes an admin's credentials, and these are {connection.credentials.principal}'s")
        self.connection, self._protect = connection, list(protect)
        self._signer = connection.credentials.signer()

    def apply(self, source: PolicySource, scope: str = "", *, only_if_new: bool = False) -> bool:
        """Put a policy in force. One that does not load leaves the old one. False if it was in force already."""
        load(source)
        protect = set(self._protect)
        current = self.connection.view(self.connection.partitions(scope)[0]).scope(scope)
        if current.is_in_force(source):
            # Copies of one file in several places must not take turns to replace each other.
            protect.update(current.policy_source().protect)

        def change(known: ScopeView) -> Control | None:
            if known.is_in_force(source):
                if protect.issubset(known.policy_source().protect):
                    return None
            elif only_if_new and known.was_ever_in_force(source):
                raise UsageError(
                    f"{source.file} was in force before and has since been replaced. "
                    f"To go back to it, run: callgate policy apply {source.file}{f' --scope {scope}' if scope else ''}"
                )
            return events.PolicyChange(replaces=known.policy_changes)

        return self._control(scope, change, json.encode(replace(source, protect=sorted(protect))))

    def add_key(self, principal: str, scope: str, kinds: Sequence[KeyKind], custodian: str = "") -> Credentials:
        """Make and register a key. The credentials are its only copy."""
        secret = SecretKey()
        self.register(secret.public, principal, scope, kinds, custodian)
        return replace(
            self.connection.credentials, principal=principal, scope=scope, key=secret.to_text(), certificate=b""
        )

    def register(self, key: bytes, principal: str, scope: str, kinds: Sequence[KeyKind], custodian: str = "") -> None:
        self._everywhere(events.KeyChange(key=key, principal=principal, kinds=list(kinds), custodian=custodian), scope)

    def revoke_key(self, key: bytes, scope: str = "") -> None:
        self._everywhere(events.KeyChange(key=key, revoked=True), scope)

    def keys(self, scope: str = "") -> list[tuple[str, bytes, KeyRegistration]]:
        """The registered keys of one scope or all, each with its scope."""
        found: dict[tuple[str, bytes], KeyRegistration] = {}
        for partition in self.connection.partitions(scope):
            view = self.connection.view(partition)
            for name in view.scope_names():
                if scope in ("", name):
                    found |= {(name, key): holder for key, holder in view.scope(name).registered_keys().items()}
        return [(name, key, holder) for (name, key), holder in found.items()]

    def freeze(self, scope: str = "", *, principal: str = "", tool: str = "") -> None:
        """From now on nothing of this scope, principal or tool is allowed, approved or claimed."""
        self._everywhere(events.Freeze(principal=principal, tool=tool, frozen=True), scope)

    def unfreeze(self, scope: str = "", *, principal: str = "", tool: str = "") -> None:
        def change(known: ScopeView) -> Control | None:
            event = events.Freeze(principal=principal, tool=tool, frozen=False, replaces=known.freeze_count)
            return event if known.has_freeze(principal, tool) else None

        if not self._control(scope, change):
            raise UsageError("there is no such freeze: name the same scope, principal and tool as when freezing")

    def revoke_run(self, scope: str, run: str) -> None:
        self.connection.command(self._signer, events.Revocation(scope=scope, run=run))

    def revoke_delegation(self, scope: str, user: str, delegate: str) -> None:
        self.connection.command(self._signer, events.Revocation(scope=scope, run="", user=user, delegate=delegate))

    def cancel(self, scope: str, run: str, call: str) -> None:
        self.connection.command(self._signer, events.Cancel(scope=scope, run=run, call=call))

    def resolve(self, scope: str, run: str, call: str, outcome: Settlement, note: str = "") -> None:
        """Settle an unknown outcome, on the record."""
        event = events.Resolution(scope=scope, run=run, call=call, outcome=outcome)
        self.connection.command(self._signer, event, encode_arguments({"note": note}) if note else b"")
        self.connection.transport.refresh()

    def _everywhere(self, event: Control, scope: str) -> None:
        for partition in self.connection.partitions(scope):
            self.connection.command(self._signer, replace(event, scope=scope, partition=-1 if scope else partition))

    def _control(self, scope: str, change: Callable[[ScopeView], Control | None], payload: bytes = b"") -> bool:
        """Send what `change` makes of each partition's state. After a failure half-way, running it again finishes."""
        changed = False
        for partition in self.connection.partitions(scope):
            for attempts_left in (2, 1, 0):
                event = change(self.connection.view(partition).scope(scope))
                if event is None:
                    break
                event.scope, event.partition = scope, -1 if scope else partition
                try:
                    self.connection.command(self._signer, event, payload)
                except Refused as refusal:
                    if refusal.code != "replaced" or not attempts_left:
                        raise
                else:
                    changed = True
                    break
        return changed
