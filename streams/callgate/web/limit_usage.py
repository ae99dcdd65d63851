"""Computes how much of each limit is used, from the gate's own meters."""

import threading
import time
from collections.abc import Iterator
from decimal import Decimal
from heapq import nlargest

from callgate.audit.index import EntryRow
from callgate.policy.rulings import Limit
from callgate.processors.gate.meter import EXACT, ZERO, Meter
from callgate.web.log_watcher import LogWatcher
from callgate.web.models import LimitUse

_KEYS_SHOWN = 3
# With more charges than this, they are added up in the background and a request gets the last figures.
_INLINE = 10_000
_PAUSE = 10


class LimitUsage:
    def __init__(self, watcher: LogWatcher) -> None:
        self._watcher, self._last = watcher, list[LimitUse]()
        self._adding, self._after = threading.Lock(), 0.0

    def fullest(self, scope: str) -> list[LimitUse]:
        meters = list(self._meters())
        if sum(len(meter.charges) for *_, meter in meters) <= _INLINE:
            self._add_up(meters)
        elif time.monotonic() >= self._after and self._adding.acquire(blocking=False):
            threading.Thread(target=self._add_up_slowly, args=[meters], daemon=True).start()
        return [use for use in self._last if scope in ("", use.scope)]

    def _meters(self) -> Iterator[tuple[int, str, Limit, Meter]]:
        for partition in self._watcher.partitions:
            state = self._watcher.state(partition)
            for name, scope in list(state.scopes.items()):
                policy = state.policy(scope)
                for key, limit in policy.limits.items() if policy else ():
                    if meter := scope.meters.get(key):
                        yield partition, name, limit, meter

    def _add_up_slowly(self, meters: list[tuple[int, str, Limit, Meter]]) -> None:
        try:
            self._add_up(meters)
        finally:
            self._after = time.monotonic() + _PAUSE
            self._adding.release()

    def _add_up(self, meters: list[tuple[int, str, Limit, Meter]]) -> None:
        now, found = self._watcher.connection.transport.now(), []
        for partition, scope, limit, meter in meters:
            totals, latest = dict[str, Decimal](), dict[str, int]()
            # The meter is the gate's and may be moving: take its charges in one step, and never slide it.
            for sequence, (until, key, amount) in list(dict.items(meter.charges)):
                if until > now:
                    totals[key], latest[key] = EXACT.add(totals.get(key, ZERO), amount), sequence
            for key in nlargest(_KEYS_SHOWN, totals, key=totals.__getitem__):
                rows = self._watcher.history.index.select(
                    EntryRow, "partition = ? AND sequence = ?", partition, latest[key]
                )
                use = LimitUse(
                    scope=scope,
                    name=limit.name,
                    key=key,
                    used=f"{totals[key].normalize(EXACT):f}",
                    maximum=f"{limit.maximum:f}",
                    share=float(min(totals[key] / limit.maximum, Decimal(1000))) if limit.maximum else 1,
                    run_id=rows[0].run if rows else None,
                    call_id=rows[0].call if rows else None,
                )
                found.append(use)
        self._last = sorted(found, key=lambda use: -use.share)
