"""The life of a call, as one table. The gate refuses to make a move that is not in it."""

from callgate.records.ledger import CallState

_DECIDED: dict[CallState, str] = {
    "blocked": "refused",
    "held": "needs approval",
    "granted": "allowed",
    "running": "allowed and claimed",
}
_WITHDRAWN: dict[CallState, str] = {"expired": "deadline", "revoked": "revocation", "cancelled": "cancel"}
_REPORTED: dict[CallState, str] = {
    "succeeded": "result",
    "failed": "error",
    "withheld": "result refused",
    "not_started": "guard gave up",
}

MOVES: dict[CallState, dict[CallState, str]] = {
    "none": _DECIDED,
    "held": {"approved": "quorum", "rejected": "rejection", **_WITHDRAWN},
    "approved": {**_DECIDED, "rejected": "rejection", **_WITHDRAWN},
    "granted": {"running": "claim", "blocked": "refused", "held": "needs approval", **_WITHDRAWN},
    "running": {**_REPORTED, "unknown": "deadline or interruption"},
    "unknown": _REPORTED,
    "not_started": _DECIDED,
}

# Somebody may still let the call run.
WAITING: frozenset[CallState] = frozenset({"held", "approved", "granted"})
# More evidence may come, so the call's run is remembered even after its end.
UNSETTLED: frozenset[CallState] = WAITING | {"running", "unknown"}
# The tool was started.
STARTED: frozenset[CallState] = frozenset({"running", "unknown", "succeeded", "failed", "withheld"})


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    lines = [
        f"    {'[*]' if before == 'none' else before} --> {after}: {cause}"
        for before, moves in MOVES.items()
        for after, cause in moves.items()
    ]
    return "\n".join(["stateDiagram-v2", *lines])
