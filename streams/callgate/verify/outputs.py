"""Compares what was published with what follows from the ledger, for both `verify` and `replay`.

A gate's key can seal any artifact, so a seal does not show that a run passed. Rebuilding the artifact from the entries
does.
"""

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from callgate.processors.assurance.processor import ASSURANCE
from callgate.proof.outputs import Output
from callgate.records import versions
from callgate.records.artifacts import AssuranceArtifact, Check
from callgate.records.calls import Call
from callgate.records.codec import decode, encode
from callgate.records.entries import DecodedEntry
from callgate.verify.decisions import DecisionChecker, Difference, describe_difference

# These fields give an artifact's position in the chain and in the ledger. None of them depends on private values.
_LINKS = ("sequence", "previous", "supersedes", "entry", "scope", "run_id")
_CHECKS = ("policy", "execution", "evidence", "contract_verification")


class OutputCounts(Struct):
    """How the published records of one topic compared with those that were rebuilt from the ledger."""

    same: int = 0
    reworded: int = 0  # the same but for the words of their messages
    expired: int = 0  # the topic's retention has deleted them
    unpublished: int = 0  # their processor has not reached them yet
    not_rebuilt: int = 0  # they could not be rebuilt exactly, for one of the skip reasons


class ArtifactChecker:
    """Rebuilds one partition's artifacts, and compares each with the published one that the caller has found."""

    def __init__(self, decisions: DecisionChecker, counts: OutputCounts) -> None:
        self._decisions, self._counts, self._state = decisions, counts, ASSURANCE.state()

    def rebuild(self, decoded: DecodedEntry) -> AssuranceArtifact | None:
        """Return the artifact that this entry gives rise to, if any. Every entry must be passed, in order."""
        artifact = self._decisions.run_processor(ASSURANCE, self._state, decoded)
        return artifact if isinstance(artifact, AssuranceArtifact) else None

    def is_identical(self, published: bytes) -> bool:
        """Whether these are the very bytes of the artifact that was just rebuilt."""
        return sha256(published).digest() == self._state.previous

    def compare(
        self, published: bytes, rebuilt: AssuranceArtifact, decoded: DecodedEntry, skip_reason: str, name: str
    ) -> AssuranceArtifact:
        """Compare the artifact that was just rebuilt with the published bytes, and raise Difference if they disagree.

        `skip_reason` says why the two may honestly differ, or is empty if they may not. `name` starts the error's
        message. The published artifact is returned, and is `rebuilt` itself if the two are the same.
        """
        is_identical = self.is_identical(published)
        # The next artifact links to the published bytes, so one difference that is allowed does not spread.
        self._state.previous = sha256(published).digest()
        # 1. Normally the bytes are the same.
        if is_identical:
            self._counts.same += 1
            return rebuilt
        # 2. Hidden scopes' artifacts share the numbering and the chain, so those fields are taken as published.
        found, expected = decode(published, AssuranceArtifact), rebuilt
        if self._decisions.hidden:
            expected = replace(rebuilt, sequence=found.sequence, previous=found.previous, supersedes=found.supersedes)
            if encode(expected) == published:
                self._counts.same += 1
                return rebuilt
        # 3. Words are for people, and a later version may have better ones. This version's are the ones to show.
        if without_words(found) == without_words(expected):
            self._counts.reworded += 1
            return rebuilt
        # 4. Nothing explains other links, so an erasure cannot cover for an artifact that was dropped, reordered or
        #    given to another run. Missing values explain other content, and so does an earlier version of assurance.
        has_same_links = all(getattr(found, link) == getattr(expected, link) for link in _LINKS)
        if not has_same_links or not (skip_reason or decoded.entry.assurance < versions.ASSURANCE):
            raise Difference(f"{name}: {describe_difference(without_words(found), without_words(expected))}")
        if not skip_reason:
            self._decisions.counts.drift.add_artifact(decoded, found, expected)
        self._counts.not_rebuilt += 1
        return found


def without_words(output: Output) -> Output:
    """Give an output less its prose. What is left is codes, names and numbers, which every version must agree on."""
    if isinstance(output, Call) and output.reasons:
        return replace(output, reasons=[replace(each, message="") for each in output.reasons])
    if not isinstance(output, AssuranceArtifact):
        return output
    checks = {name: _check_without_words(getattr(output, name)) for name in _CHECKS}
    return replace(output, summary="", failure_reasons=[], **checks)


def _check_without_words(check: Check) -> Check:
    return Check(check.status, "", [replace(each, message="") for each in check.details])
