"""A tool, with everything that the policy says about it compiled."""

from typing import Any

from msgspec import Struct, field

from callgate.policy.cel.expression import Expression
from callgate.policy.declared_types import DeclaredTypes
from callgate.policy.facts import FactRecorder
from callgate.policy.limits import CompiledLimit
from callgate.policy.policy_file import BoundsSection
from callgate.policy.rules import RuleIndex
from callgate.policy.schemas import Schema


class ToolPolicy(Struct, kw_only=True, eq=False):
    """Everything that a policy says about one tool. Times are in microseconds."""

    name: str
    description: str
    effect: str  # read, write or destructive
    labels: tuple[str, ...]
    clears: tuple[str, ...]
    executor: str  # the role that may claim its grants; empty: the caller itself
    timeout: int  # until an outcome that nobody reported is unknown
    large_results: bool  # a result over 8 MiB may reach the model
    reconcile: int  # in which the target must report the effect; 0: it need not
    reporter: str  # the role that may report its effects
    pin: str  # the digest of its MCP definition
    schema: dict[str, Any]  # of its arguments, closed

    # What follows is for the policy package alone.
    arguments: Schema
    declared_types: DeclaredTypes | None
    returns: Schema | None
    parse: str | None
    bounds: BoundsSection | None
    resource: Expression | None = None
    cost: Expression | None = None
    target: Expression | None = None
    spends: list[tuple[str, Expression]] = []
    records: list[FactRecorder] = []
    meters: dict[str, CompiledLimit] = {}
    rules: RuleIndex = field(default_factory=RuleIndex)
    kept: frozenset[str] | None = frozenset()  # the arguments that judging its result needs; None: all
