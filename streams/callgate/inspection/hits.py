"""What a default check found."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from callgate.records.messages import Message
from callgate.records.payload import Span

DefaultCheck = Literal["credential", "private-url", "own-files"]


class Hit(Struct):
    """No field holds a credential. `spans` are byte ranges of the payload, and only credentials have them."""

    check: DefaultCheck
    kind: str
    argument: str
    subject: str
    message: Message
    spans: list[Span] = []


def merge(hits: Iterable[Hit]) -> list[Span]:
    """Every hit's spans, sorted and disjoint, as `payload.mask` takes them."""
    return disjoint(span for hit in hits for span in hit.spans)


def disjoint(spans: Iterable[Span]) -> list[Span]:
    """Spans that only touch stay apart: that is how masked keys of one object are kept distinct."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
