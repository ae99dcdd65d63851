"""Why an entry was decided as it was. Reasons are for operators, and never reach a model.

The ledger holds a CodedReason, which has no words in it. A Reason is the same thing in words, as records and pages show
it.
"""

from typing import Annotated

from msgspec import Struct

from callgate.records.messages import Message, Parameter, in_words, message, wording

# An event that is refused with one of these has not counted, and its payload is not kept.
UNCOUNTED = frozenset({"stale", "repeat", "wrong-payload"})


class Reason(Struct, frozen=True, gc=False):
    """Why, for an operator. The words may differ between versions of callgate, and the code does not."""

    code: str
    rule: str = ""
    message: str = ""
    exception: Annotated[str, "For a built-in check: the policy text that would exempt this case."] = ""


class CodedReason(Struct, frozen=True, gc=False):
    """A reason as it is hashed: the same in every process and version, with no prose in it."""

    code: str
    rule: str
    detail: Annotated[str, "JSON: the `id` and `parameters` of a message. A parameter may be another message."]
    exception: Annotated[str, "For a built-in check: the policy text that would exempt this case."] = ""

    @property
    def message(self) -> str:
        return in_words(self.detail)

    def worded(self) -> Reason:
        return Reason(self.code, self.rule, self.message, self.exception)


def reason(id: str, *parameters: Parameter, rule: str = "") -> CodedReason:
    """Make the reason whose message has this id. Its code is the part of the id before any slash."""
    return CodedReason(id.partition("/")[0], rule, Message(id, parameters).encoded())


def explain_code(code: str) -> Reason:
    """Explain an entry that has no private values to hold its reasons, from its public code alone."""
    is_explained = "{" not in wording().get(code, "{")
    return Reason(code, "", str(message(code) if is_explained else message("text/erased")))
