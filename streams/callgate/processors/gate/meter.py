"""A sliding-window sum, kept exactly and in constant time a charge."""

from collections import OrderedDict
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from msgspec import Struct

ZERO = Decimal(0)
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


class Meter(Struct, array_like=True):
    # By the entry that reserved it, oldest first: when it leaves the window, its key and its amount.
    charges: dict[int, tuple[int, str, Decimal]] = {}
    totals: dict[str, Decimal] = {}

    def __post_init__(self) -> None:
        # A plain dict finds its first item slowly after many deletions from the front.
        self.charges = OrderedDict(self.charges)

    def used(self, key: str, now: int, without: int = -1) -> Decimal:
        self.slide(now)
        total = self.totals.get(key, ZERO)
        own = self.charges.get(without)
        return EXACT.subtract(total, own[2]) if own and own[1] == key else total

    def slide(self, now: int) -> None:
        """Ledger time never goes back, so when this is done changes no answer."""
        while self.charges:
            sequence = next(iter(self.charges))
            if self.charges[sequence][0] > now:
                break
            self.release(sequence)

    def charge(self, sequence: int, until: int, key: str, amount: Decimal) -> None:
        self.charges[sequence] = until, key, amount
        self._add(key, amount)

    def recost(self, sequence: int, amount: Decimal) -> None:
        if charge := self.charges.get(sequence):
            until, key, estimate = charge
            self._add(key, estimate.copy_negate())
            self.charge(sequence, until, key, amount)

    def release(self, sequence: int) -> None:
        if charge := self.charges.pop(sequence, None):
            self._add(charge[1], charge[2].copy_negate())

    def _add(self, key: str, amount: Decimal) -> None:
        total = EXACT.add(self.totals.get(key, ZERO), amount)
        if total:
            self.totals[key] = total
        else:
            self.totals.pop(key, None)
