"""Masks in a call's arguments: a model that was shown one may take it for the real value, and hand it back."""

from collections.abc import Iterable
from contextlib import suppress

from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.hits import Hit
from callgate.inspection.text_search import SEPARATOR, searcher, strings
from callgate.records.messages import message
from callgate.records.payload import MASK, BadPayload, Document, parse

# As written, in a URL, and at each of the three places where it can fall in base64.
SUSPECT = r"\[masked\]|%5[Bb]masked%5[Dd]|W21hc2tlZF|ttYXNrZWRd|bbWFza2VkX"
_LIKE_A_SECRET = b"q7Vd2XmK9pLw4RzT8bNc"
_MESSAGE = message("argument/mask")


def find_masks(doc: Document, anywhere: bool) -> list[Hit]:
    """One hit for each argument that holds a mask: anywhere at all, or else where a credential would stand."""
    holds_mask = searcher(SUSPECT)
    if not holds_mask(SEPARATOR.join(doc.texts)):
        return []
    arguments: Iterable[str] = (argument for argument, _, text, _ in strings(doc.value) if holds_mask(text))
    if not anywhere:
        with suppress(BadPayload):
            filled = parse(doc.raw.replace(MASK, _LIKE_A_SECRET))
            hits = find_credentials(filled)
            arguments = (hit.argument for hit in hits if any(_LIKE_A_SECRET in filled.raw[a:b] for a, b in hit.spans))
    return [Hit("credential", "mask", argument[:256], "", _MESSAGE) for argument in dict.fromkeys(arguments)]
