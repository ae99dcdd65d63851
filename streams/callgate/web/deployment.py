"""Routes about the deployment as a whole: the overview, policies, freezes and the console's status."""

from collections import Counter
from difflib import unified_diff
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from callgate.audit.history import PolicyVersion
from callgate.records.times import DAY, HOUR, SECOND, rfc3339
from callgate.web import models
from callgate.web.access import ApiCaller, InScope, Reader
from callgate.web.sse import EventStream, follow, message

router = APIRouter(prefix="/api", tags=["people"])

# The length of a period, and how many there are.
_WINDOWS = {"1h": (60 * SECOND, 60), "24h": (HOUR, 24), "7d": (DAY, 7), "30d": (DAY, 30)}


@router.get("/overview")
def overview(
    caller: Reader, request: Request, scope: InScope = "", window: Literal["1h", "24h", "7d", "30d"] = "1h"
) -> models.Overview:
    """Verdicts over time, the rules that fire, and the limits nearest their ceiling."""
    scope, (width, count), index = caller.within(scope), _WINDOWS[window], caller.watcher.history.index
    first = (caller.watcher.connection.transport.now() // width - count + 1) * width
    source = "FROM tallies WHERE width = ? AND kind = ? AND start >= ? AND ? IN ('', scope)"

    def commonest(kind: str) -> list[models.Count]:
        query = f"SELECT name, sum(count) {source} GROUP BY name ORDER BY 2 DESC, name LIMIT 10"
        return [models.Count(name=name, count=n) for name, n in index.query(query, width, kind, first, scope)]

    rows = index.query(f"SELECT start, name, sum(count) {source} GROUP BY start, name", width, "decision", first, scope)
    n = Counter({(start, name): total for start, name, total in rows})
    return models.Overview(
        periods=[
            models.Period(
                start=rfc3339(t), allowed=n[t, "ALLOW"], held=n[t, "APPROVAL_REQUIRED"], blocked=n[t, "BLOCK"]
            )
            for t in range(first, first + count * width, width)
        ],
        rules=commonest("rule"),
        refusals=commonest("refusal"),
        states=_totals(caller, scope, "state"),
        limits=request.app.state.limits.fullest(scope)[:10],
    )


@router.get("/policies")
def policies(
    caller: Reader,
    scope: InScope = "",
    skip: Annotated[int, Query(ge=0, le=models.MAX_NUMBER)] = 0,
    limit: Annotated[int, Query(ge=1, le=20)] = 5,
) -> models.PolicyPage:
    """The scope's own policies and the deployment's default ones, newest first."""
    history, scope = caller.watcher.history, caller.acting_in(scope)
    rows = history.policy_entries(scope)
    own = [row for row in rows if row.scope]
    shown = []
    for row in rows[::-1][skip : skip + limit]:
        lineage = [each for each in rows if each.scope == row.scope and each.sequence <= row.sequence]
        *before, version = history.policy_versions(lineage[-2:])
        diff = unified_diff(_lines(before[0]) if before else [], _lines(version), lineterm="")
        shown.append(
            models.PolicyVersionView(
                scope=version.scope,
                version=version.version,
                digest=version.digest.hex(),
                applied_at=rfc3339(version.time),
                admin=version.admin,
                file=version.source.file if version.source else "",
                in_force=row is (own or rows)[-1],
                text="\n".join(_lines(version)),
                diff=list(diff)[2:],
            )
        )
    return models.PolicyPage(policies=shown, next=skip + limit if skip + limit < len(rows) else None)


@router.post("/freeze")
def freeze(caller: Reader, form: models.FreezeForm, scope: InScope = "") -> models.ConsoleStatus:
    """Stop calls at once, or lift a freeze. For admins. With no scope, it is all that the credential reaches."""
    admin = caller.admin()
    (admin.freeze if form.frozen else admin.unfreeze)(caller.within(scope), principal=form.principal, tool=form.tool)
    return pulse(caller)


@router.get("/pulse")
def pulse(caller: Reader) -> models.ConsoleStatus:
    """What waits, and what is frozen."""
    watcher, freezes, roles = caller.watcher, set[tuple[str, str, str]](), {}
    for partition in watcher.connection.partitions(caller.scope):
        state = watcher.state(partition)
        for name, scope in list(state.scopes.items()):
            if not name or caller.scope in ("", name):
                freezes |= {(name, *each) for each in list(scope.frozen)}
        for name in [caller.scope] if caller.scope else filter(None, list(state.scopes)):
            policy = state.policy_of(name)
            roles[name] = sorted(policy.principals.get(caller.principal, ())) if policy else []
    states = _totals(caller, caller.scope, "state")
    return models.ConsoleStatus(
        version=sum(sum(_totals(caller, caller.scope, kind).values()) for kind in ("entry", "artifact")),
        time=rfc3339(watcher.connection.transport.now()),
        held=states.get("held", 0),
        unknown=states.get("unknown", 0),
        freezes=[models.ActiveFreeze(scope=scope, principal=who, tool=tool) for scope, who, tool in sorted(freezes)],
        scopes=sorted(roles),
        roles=roles,
        indexing=bool(watcher.fault) or not watcher.caught_up.is_set(),
    )


@router.get("/pulse/events", response_class=EventStream)
def follow_pulse(caller: Reader) -> EventStream:
    """A `pulse` now, and whenever it changes."""
    last: object = None

    def updates() -> str:
        nonlocal last
        now = pulse(caller)
        before, last = last, now.model_dump(exclude={"time"})
        return "" if before == last else message("pulse", now)

    return follow(caller, updates)


def _totals(caller: ApiCaller, scope: str, kind: str) -> dict[str, int]:
    query = "SELECT name, sum(count) FROM tallies WHERE width = 0 AND kind = ? AND (? IN ('', scope) OR scope = '')"
    return dict(caller.watcher.history.index.query(query + " GROUP BY name", kind, scope))


def _lines(version: PolicyVersion) -> list[str]:
    source = version.source
    named = [f"# ── {name} ──\n{text}" for name, text in sorted(source.files.items())] if source else []
    return "\n".join([source.text if source else "", *named]).replace("\r\n", "\n").strip("\n").split("\n")
