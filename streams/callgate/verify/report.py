"""The result of verifying an export, and what an auditor should ask the operator for where it leaves a question open.

The field names are the keys of `callgate verify --json`. docs/audit.md says what each aspect means.
"""

from collections.abc import Iterator

from msgspec import Struct, field

from callgate.records.exports import Selection
from callgate.verify.decisions import DecisionCounts
from callgate.verify.outputs import OutputCounts
from callgate.verify.summary import Status


class AspectResult(Struct):
    """The finding on one aspect. "partial" means that nothing was wrong, but that the file cannot show everything."""

    status: Status = "not checked"
    detail: str = ""


class VerifiedHead(Struct):
    """The checkpoint that a partition was verified against. The partition is valid through its entry `size - 1`."""

    partition: int
    size: int
    root: bytes
    time: int
    saved_head: int | None  # the size of the saved head that the partition was compared with, if one was given


class Verification(Struct):
    """Everything that `verify` found. If integrity failed, the other fields are left empty."""

    status: Status = "failed"
    summary: str = ""  # what was checked and what was not, or the first failure
    integrity: AspectResult = field(default_factory=AspectResult)
    completeness: AspectResult = field(default_factory=AspectResult)
    rederivation: AspectResult = field(default_factory=AspectResult)
    deployment: bytes = b""
    exporter: str = ""
    selection: Selection = Selection()
    valid_through: list[VerifiedHead] = []
    decisions: DecisionCounts = field(default_factory=DecisionCounts)
    artifacts: OutputCounts = field(default_factory=OutputCounts)

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0: nothing failed, and no drift would have stopped a call that ran."""
        return self.status != "failed" and not self.decisions.drift.would_stop


# What to ask for, by skip reason. `withheld` is handled below, and for the other reasons nobody has more to give.
_ABOUT_SKIPPED = {
    "erased": "the grounds for each erasure: the values are gone for good, and the Erasure entries name who did it",
}


def requests(result: Verification) -> Iterator[str]:
    """Yield what would settle the open questions. Each item completes the sentence "Ask for ..."."""
    if result.integrity.status == "failed":
        yield "a new export, and check root.pub with its source. Believe nothing in this file, and keep it as evidence"
        return
    if result.status == "failed":
        yield "an explanation and the output of `callgate replay`. Keep this file: the gate signed what is in it"
        return
    if result.decisions.drift.count:
        yield "the versions of callgate and its parsers that the drifted entries name, and verify with those too"
    chosen, skipped = result.selection, result.decisions.skipped
    if result.completeness.status == "partial":
        yield (
            "an export without --scope or --run, which shows whose the hidden entries are. "
            "Without --private it gives away no other scope's values"
        )
    if "withheld" in skipped:
        if not chosen.private:
            yield "an export with --private, which has the arguments, results and policies that deciding again takes"
        elif chosen.run or chosen.since:
            yield "an export with --private and without --run or --since, which has the values that this one lacks"
        else:
            yield "an export with --private and without --scope, since some entries rest on other scopes'"
    yield from (_ABOUT_SKIPPED[why] for why in skipped if why in _ABOUT_SKIPPED)
    if result.artifacts.unpublished:
        yield "a later export, once a worker with the assurance role has published the missing artifacts"
    if any(each.saved_head is None for each in result.valid_through):
        yield "heads from `callgate checkpoint` that were kept out of the operator's reach, and give them as --head"
