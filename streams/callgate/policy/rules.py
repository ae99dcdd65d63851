"""The rules of one tool, filed so that a call meets only those that can apply to it."""

from collections import defaultdict

from msgspec import Struct

from callgate.policy.cel.expression import Expression
from callgate.policy.resources import patterns_over
from callgate.policy.rulings import RequiredApproval, RunContext

_MAX_REMEMBERED = 4096


class Rule(Struct, frozen=True, eq=False):
    """One allow, deny or approve rule, compiled for one tool. Empty `roles`, `resources` or `purposes` match all."""

    kind: str  # allow, deny or approve
    name: str
    roles: frozenset[str]
    resources: frozenset[str]
    purposes: frozenset[str]
    when: Expression | None
    need: RequiredApproval | None

    @property
    def unconditional(self) -> bool:
        """Whether it applies to every call by a matching role."""
        return not (self.resources or self.purposes or self.when)

    def binds(self, roles: frozenset[str]) -> bool:
        return not self.roles or not self.roles.isdisjoint(roles)


Selection = tuple[list[Rule], list[Rule], list[Rule]]  # deny, allow, approve


class RuleIndex:
    def __init__(self) -> None:
        self.all: list[Rule] = []
        self._filed: defaultdict[tuple[str, str], list[Rule]] = defaultdict(list)
        self._patterns: set[str] = set()
        self._purposes: set[str] = set()
        self._selections: dict[object, Selection] = {}

    def add(self, rule: Rule) -> None:
        """A rule is filed under the one thing that narrows it most."""
        self.all.append(rule)
        self._patterns |= rule.resources
        self._purposes |= rule.purposes
        drawers = ("resource", rule.resources), ("purpose", rule.purposes), ("role", rule.roles), ("any", {""})
        drawer, keys = next(pair for pair in drawers if pair[1])
        for key in keys:
            self._filed[drawer, key].append(rule)

    def select(self, run: RunContext, resource: str) -> Selection:
        purpose = run.purpose if run.purpose in self._purposes else ""
        patterns = tuple(filter(self._patterns.__contains__, patterns_over(resource))) if self._patterns else ()
        key = run.roles, run.all_roles, purpose, patterns
        selection = self._selections.get(key)
        if selection is None:
            if len(self._selections) == _MAX_REMEMBERED:
                self._selections.clear()
            selection = self._selections[key] = self._select(*key)
        return selection

    def _select(
        self, roles: frozenset[str], all_roles: frozenset[str], purpose: str, patterns: tuple[str, ...]
    ) -> Selection:
        all_roles |= roles
        keys = [("any", ""), ("purpose", purpose), *(("role", role) for role in all_roles)]
        keys += [("resource", pattern) for pattern in patterns]
        rules = {
            rule
            for key in keys
            for rule in self._filed.get(key, ())
            if rule.binds(roles if rule.kind == "allow" else all_roles)
            and (not rule.purposes or purpose in rule.purposes)
        }
        # Trying stops at the first allow that holds, so the order must not be the file's.
        ordered = sorted(rules, key=lambda rule: (rule.when.source if rule.when else "", rule.name))
        deny, allow, approve = (
            [rule for rule in ordered if rule.kind == kind] for kind in ("deny", "allow", "approve")
        )
        return deny, allow, approve
