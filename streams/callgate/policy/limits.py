"""What a call is charged against a limit."""

from decimal import Decimal
from hashlib import sha256

from msgspec import Struct

from callgate.policy.cel.expression import Activation, Expression
from callgate.policy.cel.functions import canonical
from callgate.policy.cel.syntax import parse, unparse
from callgate.policy.policy_file import LimitSection
from callgate.policy.rulings import Charge, Limit

_ONE = Decimal(1)


def meter_of(section: LimitSection, tools: frozenset[str]) -> str:
    """Name a limit's running total. Spacing, quoting and the order of tools do not count, so reformatting keeps it."""
    measure = [text and unparse(parse(text)) for text in (section.per, section.sum, section.when)]
    return ":".join(sha256(canonical(part)).hexdigest()[:16] for part in (measure, [sorted(tools), section.window]))


class CompiledLimit(Struct, frozen=True):
    """A limit, compiled for one of its tools."""

    limit: Limit
    per: Expression | None
    sum: Expression | None
    when: Expression | None

    def charge(self, activation: Activation) -> Charge | None:
        if self.when and not self.when.may_hold(activation):
            return None
        key = self.per.value(activation) if self.per else ""
        amount = self.sum.amount(activation) if self.sum else _ONE
        return Charge(self.limit, key if type(key) is str else canonical(key).decode(), amount)
