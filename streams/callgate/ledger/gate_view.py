"""Read-only access to the gate's present state, for code that should not know how that state is laid out.

Clients need a few facts from it: a scope's policy and its earlier versions, its freezes and keys, and the state of a
call. They get them from a `GateView`, so the gate's own structures can change without them. Nothing that is read here
grants anything, because the gate decides each event from its own state.
"""

import threading
from dataclasses import dataclass

from msgspec import json

from callgate.ledger.follower import Follower
from callgate.log.protocol import Log
from callgate.policy.policy import Policy
from callgate.policy.rulings import PolicySource
from callgate.processors.gate.state import GateState, ScopeState, edition
from callgate.processors.gate.verdicts import GATE
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.ledger import CallState


@dataclass(frozen=True)
class KeyRegistration:
    """The principal that a key is registered to, and the kinds of event that the key may sign."""

    principal: str
    kinds: frozenset[str]
    custodian: str


class ScopeView:
    """What has been set on one scope itself. It leaves out what the scope inherits from the deployment."""

    def __init__(self, scope: ScopeState) -> None:
        self._scope = scope

    @property
    def policy(self) -> Policy | None:
        """The scope's own policy, or None if it has none that this version can load."""
        return self._scope.loaded

    def policy_source(self) -> PolicySource:
        """The scope's own policy as it was applied. The scope must have one."""
        return json.decode(self._scope.policy, type=PolicySource)

    @property
    def policy_changes(self) -> int:
        """How many policies the scope has had. A change names this number, so that it cannot undo an unseen one."""
        return len(self._scope.policies)

    def is_in_force(self, source: PolicySource) -> bool:
        """Whether the scope's policy has the same text as `source`, wherever its file was."""
        return self._scope.policies[-1:] == [edition(source)]

    def was_ever_in_force(self, source: PolicySource) -> bool:
        return edition(source) in self._scope.policies

    @property
    def freeze_count(self) -> int:
        """The number that an unfreeze must name, so that it cannot lift a freeze that its sender has not seen."""
        return self._scope.freezes

    def has_freeze(self, principal: str, tool: str) -> bool:
        """Whether a freeze with exactly this principal and tool stands."""
        return (principal, tool) in self._scope.frozen

    def registered_keys(self) -> dict[bytes, KeyRegistration]:
        # The items are copied first, because another thread may be advancing the state.
        held = list(self._scope.keys.items())
        return {key: KeyRegistration(holder.principal, holder.kinds, holder.custodian) for key, holder in held}


class GateView:
    """One partition's state. It is no copy: it may move on when the ledger is next read."""

    def __init__(self, state: GateState) -> None:
        self._state = state

    def scope_names(self) -> list[str]:
        return list(self._state.scopes)

    def scope(self, name: str) -> ScopeView:
        """A scope that has had no event yet is empty. The one named "" holds what is deployment-wide."""
        return ScopeView(self._state.scopes.get(name) or ScopeState())

    def policy(self, scope: str) -> Policy | None:
        """The policy in force for a scope: its own, or else the deployment's."""
        return self._state.policy_of(scope)

    def call_state(self, scope: str, run: str, call: str) -> CallState | None:
        """The state of a call that the gate has answered, or None once the gate has forgotten its run."""
        known = self._state.scopes.get(scope)
        tracked = known.runs.get(run) if known else None
        return tracked.calls[call].state if tracked else None


def whole_state(view: GateView) -> GateState:
    """Everything behind a view, for the audit tools and the server. The caller must not change it."""
    return view._state


class GateViews:
    """Gives views of a gate that runs elsewhere, by following its ledger. Any thread may use it."""

    def __init__(self, log: Log, trust: Trust) -> None:
        self._log, self._trust = log, trust
        self._followers: dict[int, Follower[GateState]] = {}
        self._lock = threading.Lock()

    def current(self, partition: int) -> GateView:
        """Read the partition's ledger to its end, and give the state there."""
        with self._lock:
            # A follower that has raised cannot be used again, so it is put back only after it has caught up.
            follower = self._followers.pop(partition, None)
            if follower is None:
                follower = Follower(self._log, PartitionRef(self._trust, partition), GATE)
                self._log.run(follower.start())
            self._log.run(follower.catch_up())
            self._followers[partition] = follower
            return GateView(follower.state)
