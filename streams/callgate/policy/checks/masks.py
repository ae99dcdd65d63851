"""Masks in a call's arguments: a model that was shown one may take it for the real value, and hand it back."""

from callgate.policy.checks.hits import Hit
from callgate.policy.checks.text import SEPARATOR, searcher, strings
from callgate.records.payload import Document

# As written, in a URL, and at each of the three places where it can fall in base64.
_MASK = r"\[masked\]|%5[Bb]masked%5[Dd]|W21hc2tlZF|ttYXNrZWRd|bbWFza2VkX"
_MESSAGE = "holds a mask that the run was shown, which the tool would take for the real value"


def find(doc: Document) -> list[Hit]:
    """One hit for each argument that holds a mask."""
    holds_mask = searcher(_MASK)
    if not holds_mask(SEPARATOR.join(doc.texts)):
        return []
    arguments = dict.fromkeys(argument for argument, _, text, _ in strings(doc.value) if holds_mask(text))
    return [Hit("credential", "mask", argument[:256], "", _MESSAGE) for argument in arguments]
