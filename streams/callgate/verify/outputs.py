"""TODO"""

from msgspec import Struct

from callgate.proof.outputs import Output


class OutputCounts(Struct):
    """What became of the records of one topic."""

    same: int = 0
    expired: int = 0
    unpublished: int = 0
    not_rebuilt: int = 0


def same_links(found: Output, rebuilt: Output) -> bool:
    """An artifact's place in the chain needs no values, so it is checked even where its content cannot be."""
    links = ("sequence", "previous", "supersedes", "entry", "scope", "run_id")
    return all(getattr(found, name) == getattr(rebuilt, name) for name in links)
