"""A sliding-window sum, kept exactly and in constant time a charge."""

from collections import OrderedDict
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from msgspec import Struct

ZERO = Decimal(0)
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)

# By the entry that reserved it: when it leaves the window, its key and its amount.
Charges = dict[int, tuple[int, str, Decimal]]


class Meter(Struct, array_like=True):
    charges: Charges = {}  # in the order in which they leave the window
    totals: dict[str, Decimal] = {}
    lapsed: Charges = {}  # those that left it in a step of the clock, and count again if that is taken back

    def __post_init__(self) -> None:
        # A plain dict finds its first item slowly after many deletions from the front.
        self.charges = OrderedDict(self.charges)

    def used(self, key: str, now: int, without: int = -1) -> Decimal:
        """Give a key's total now, without one call's own charge. Call `slide` first, or this is slow."""
        total = self.totals.get(key, ZERO)
        for sequence, (until, charged, amount) in self.charges.items():
            if until > now:
                break
            if charged == key and sequence != without:
                total = EXACT.subtract(total, amount)
        own = self.charges.get(without)
        return EXACT.subtract(total, own[2]) if own and own[1] == key else total

    def slide(self, time: int, may_return: Callable[[int], bool]) -> None:
        """Drop what has left the window at a time that the ledger has reached. When this is done changes no answer."""
        while self.charges:
            sequence, charge = next(iter(self.charges.items()))
            if charge[0] > time:
                break
            self.release(sequence)
            if may_return(charge[0]):
                self.lapsed[sequence] = charge

    def forget_lapsed(self, may_return: Callable[[int], bool]) -> None:
        self.lapsed = {sequence: charge for sequence, charge in self.lapsed.items() if may_return(charge[0])}

    def restore(self, may_return: Callable[[int], bool]) -> None:
        """Count the lapsed charges again, because the clock has been set back."""
        self.forget_lapsed(may_return)
        for _, key, amount in self.lapsed.values():
            self._add(key, amount)
        self._arrange(self.lapsed | self.charges)
        self.lapsed = {}

    def move(self, to: Callable[[int], int]) -> None:
        """Change when each charge leaves the window."""
        self._arrange({at: (to(until), key, amount) for at, (until, key, amount) in self.charges.items()})

    def charge(self, sequence: int, until: int, key: str, amount: Decimal) -> None:
        self.charges[sequence] = until, key, amount
        self._add(key, amount)

    def recost(self, sequence: int, amount: Decimal) -> None:
        if charge := self.charges.get(sequence):
            until, key, estimate = charge
            self._add(key, estimate.copy_negate())
            self.charge(sequence, until, key, amount)
        elif charge := self.lapsed.get(sequence):
            self.lapsed[sequence] = *charge[:2], amount

    def release(self, sequence: int) -> None:
        if charge := self.charges.pop(sequence, None):
            self._add(charge[1], charge[2].copy_negate())
        else:
            self.lapsed.pop(sequence, None)

    def _arrange(self, charges: Charges) -> None:
        self.charges = OrderedDict(sorted(charges.items(), key=lambda item: (item[1][0], item[0])))

    def _add(self, key: str, amount: Decimal) -> None:
        total = EXACT.add(self.totals.get(key, ZERO), amount)
        if total:
            self.totals[key] = total
        else:
            self.totals.pop(key, None)
