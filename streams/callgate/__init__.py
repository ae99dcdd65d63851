"""The boundary between AI agents and their tools: it decides each call, records what happened, and proves it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from callgate.errors import (
    ApprovalPending,
    CallError,
    CallgateError,
    LedgerDamaged,
    LogUnavailable,
    MaskInArguments,
    MayHaveRun,
    NotPermitted,
    OutcomeUnknown,
    PolicyError,
    Refused,
    ResultWithheld,
    Unavailable,
    UsageError,
)

if TYPE_CHECKING:
    from callgate.client.gate import Gate, connect
    from callgate.client.grant import Grant
    from callgate.client.guard import current_call
    from callgate.client.run import Run

__all__ = [
    "ApprovalPending",
    "CallError",
    "CallgateError",
    "Gate",
    "Grant",
    "LedgerDamaged",
    "LogUnavailable",
    "MaskInArguments",
    "MayHaveRun",
    "NotPermitted",
    "OutcomeUnknown",
    "PolicyError",
    "Refused",
    "ResultWithheld",
    "Run",
    "Unavailable",
    "UsageError",
    "connect",
    "current_call",
]

# Loaded on first use, so that the command line and programs that only catch our errors start quickly.
_LAZY_MODULES = {"Gate": "gate", "connect": "gate", "Grant": "grant", "current_call": "guard", "Run": "run"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'callgate' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"callgate.client.{_LAZY_MODULES[name]}"), name)
        return value
