"""Every error that callgate raises on purpose, divided by who must act."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class CallgateError(Exception):
    """The base of all callgate errors."""


class CallError(CallgateError):
    """A guarded call gave no result. The text is safe to show a model: it is fixed and holds no reason."""

    text = ""

    def __init__(self, run: str = "", call: str = "") -> None:
        super().__init__(run, call)
        self.run = run
        self.call = call

    def __str__(self) -> str:
        return self.text


class NotPermitted(CallError):
    """The gate refused, and the tool did not run. `callgate explain CALL` tells an operator why."""

    text = "action not permitted"


class MaskInArguments(NotPermitted):
    """The arguments hold a mask that the run was shown, which would have taken the place of the real secret."""

    text = (
        "action not permitted: an argument contains [masked], which only stands for a secret that was hidden from you. "
        "Writing it would destroy the real value. Leave that value as it is: make a smaller edit that does not "
        "include it, refer to it by name, or ask the user to make the change."
    )


class ApprovalPending(CallError):
    """The call is held, and the tool has not run. Repeating the call in the same run resumes it."""

    text = "action is waiting for approval"


class Unavailable(CallError):
    """The gate gave no answer in time, and the tool did not run."""

    text = "action is unavailable right now and did not run"


class MayHaveRun(CallError):
    """The tool was started. Nothing of this kind may read as a refusal, or a model would try again."""

    text = "the action may have run and must not be repeated"


class ResultWithheld(MayHaveRun):
    """The tool ran, but its result cannot be given to the caller."""


class OutcomeUnknown(MayHaveRun):
    """The tool was started, and what came of it is not on record."""


class UsageError(CallgateError):
    """The developer or operator must change something; the message says what."""


class Refused(UsageError):
    """The gate refused an operator's or approver's event. `code` is the reason's, where the ledger can be read."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Problem:
    """One fault in a file."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class PolicyError(UsageError):
    """A policy or contract does not load."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class LogUnavailable(CallgateError):
    """The log could not be reached or written. An append that raised this may still land."""


class LedgerDamaged(CallgateError):
    """The ledger lost or changed what it had acknowledged. Going on could grant spent calls again."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing package is reported with the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs callgate's '{extra}' extra ({error.name} is missing): "
            f"install callgate again with [{extra}] after its path, URL or wheel"
        ) from None
