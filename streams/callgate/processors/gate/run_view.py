"""A run as a policy's conditions see it: its identity, roles, labels and facts."""

from msgspec import Struct

from callgate.policy.cel.shapes import Undetermined
from callgate.policy.facts import FactRecorder
from callgate.policy.policy import Policy
from callgate.policy.rulings import UNKNOWN, ValueErased
from callgate.processors.gate.context import EventContext
from callgate.processors.gate.state import GateState, ScopeState, TrackedRun, find_fact
from callgate.records.versions import RULING

_NO_ROLES = frozenset[str]()


class RunView(Struct, gc=False):
    """The gate's implementation of RunContext.

    A child has its root's identity and roles. Otherwise delegating would be a way to take another principal's rights,
    or to start afresh under a limit.
    """

    state: GateState
    scope: ScopeState
    root: TrackedRun
    id: str
    principal: str
    actor: str
    on_behalf_of: str
    purpose: str
    request: str
    target: str
    now: int
    labels: list[str]
    roles: frozenset[str]
    all_roles: frozenset[str]
    records: dict[str, list[FactRecorder]]  # by fact set
    ruling: int
    spent_by_call: tuple[tuple[str, str], ...] = ()  # a call that is decided again has already spent these itself

    def fact(self, name: str, key: str) -> bytes | None:
        concealed = self.state.conceal(key)
        fact = find_fact(self.scope, self.root, name, concealed, self.now)
        if fact is None:
            self._require_complete(name)
            return None
        if fact.spent and (name, concealed) not in self.spent_by_call:
            return None
        if fact.value is None:
            raise ValueErased
        if fact.value == UNKNOWN:
            if self.ruling == 1:  # an erased fact read as absent
                return None
            raise Undetermined("cel/fact-lost", name)
        return fact.value

    def holds(self, name: str, key: str) -> bool:
        """Say whether the fact is known to be there."""
        try:
            return self.fact(name, key) is not None
        except Undetermined:
            return False

    def _require_complete(self, name: str) -> None:
        """Raise Undetermined if the set has a gap, since the key might be among its lost rows."""
        for record in self.records.get(name, ()):
            for facts in (self.scope.facts, self.root.facts):
                gaps = facts[record.gaps].values() if record.gaps in facts else ()
                if gap := next((each for each in gaps if each.is_current(self.now)), None):
                    raise Undetermined("cel/facts-incomplete", name, record.tool, gap.run)


def run_view_of(
    state: GateState, scope: ScopeState, chain: list[TrackedRun], now: int, policy: Policy, ruling: int = RULING
) -> RunView:
    root, held = chain[-1], policy.principals
    all_roles = roles = held.get(root.actor, _NO_ROLES)
    if root.on_behalf_of:
        all_roles = roles = roles | held.get(root.on_behalf_of, _NO_ROLES)
    for link in chain:
        if link is not root:
            all_roles |= held.get(link.actor, _NO_ROLES)
    return RunView(
        state, scope, root, root.id, root.actor, chain[0].actor, root.on_behalf_of, root.purpose, root.request,
        root.target, now, sorted(root.labels) if root.labels else [], roles, all_roles, policy.records, ruling,
    )  # fmt: skip


def run_view(context: EventContext, chain: list[TrackedRun], policy: Policy) -> RunView:
    """Give the view for an event, or raise ValueErased if the run's own values are gone."""
    if chain[0].values_lost or chain[-1].values_lost:
        raise ValueErased
    return run_view_of(context.state, context.scope, chain, context.now, policy, context.ruling)
