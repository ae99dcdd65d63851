"""What an auditor should ask the operator for, where an export leaves a question open."""

from collections.abc import Iterator

from callgate.verify.verifier import Verification

# Asking again cannot help with a reason that is not here: nobody has those values any more.
_ABOUT_SKIPPED = {
    "erased": "the grounds for each erasure: the values are gone for good, and the Erasure entries name who did it",
    "other-semantics": "the version of callgate that decided the older entries, and verify with that too",
}


def requests(result: Verification) -> Iterator[str]:
    """Each completes the sentence "Ask for ..."."""
    if result.integrity.status == "failed":
        yield "a new export, and check root.pub with its source. Believe nothing in this file, and keep it as evidence"
        return
    if not result.ok:
        yield "an explanation and the output of `callgate replay`. Keep this file: the gate signed what is in it"
        return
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
