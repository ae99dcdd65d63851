"""Reads the state of a call, and waits for it to change."""

import time
from typing import cast

from starlette.concurrency import run_in_threadpool

from callgate.audit.index import CallRow
from callgate.records.ledger import CallState
from callgate.web.access import ApiCaller


async def wait_for_change(caller: ApiCaller, scope: str, run: str, call: str, state: str, timeout: float) -> CallState:
    """Return the call's state once it is not `state`, or after `timeout`. Revoking the credential ends the wait."""
    watcher, scope, deadline = caller.watcher, caller.acting_in(scope), time.monotonic() + timeout
    while True:
        version = watcher.version
        found = await run_in_threadpool(_state_of, caller, scope, run, call)
        if found != state or (left := deadline - time.monotonic()) <= 0 or watcher.stopping.is_set():
            return found
        await watcher.changed(version, left)


def _state_of(caller: ApiCaller, scope: str, run: str, call: str) -> CallState:
    """Read the state from the gate if the run is open, since the index lags behind it, and otherwise from the index."""
    caller.confirm()
    watcher = caller.watcher
    known = watcher.state(watcher.connection.partition(scope)).scopes.get(scope)
    if known and (memory := known.runs.get(run)):
        found = memory.calls.get(memory.aliases.get(call, call))
        return found.state if found else "none"
    rows = watcher.history.index.select(CallRow, "id = ? AND run = ? AND scope = ?", call, run, scope)
    return cast(CallState, rows[0].state) if rows else "none"
