"""Credentials in a payload, with the byte ranges that mask them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from hashlib import sha256
from itertools import accumulate, islice
from typing import Any

from callgate.policy.checks.guessing import SHORTEST_SECRET, is_assigned_secret
from callgate.policy.checks.hits import Hit
from callgate.policy.checks.secrets import MASKED, SUSPECT, Secret, as_written, is_authorization, scan
from callgate.policy.checks.text import SEPARATOR, compiled, searcher, strings
from callgate.records.payload import Document, Span

_JSON_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_NOT_ONE_BYTE = re.compile(rb"\\u[dD][89abAB]..\\u....|\\u....|\\.|[\xc0-\xff][\x80-\xbf]+")
_SHORTEST_REPEAT = 6
_SEARCHED_ANYWHERE = 32
_MOST_CUTS = 64


def find(doc: Document) -> list[Hit]:
    """One hit for each credential in each argument, in written order."""
    if not searcher(SUSPECT)(SEPARATOR.join(doc.texts)):
        return []
    items = list(strings(doc.value))
    texts = [item[2] for item in items]
    joined = SEPARATOR.join(texts)
    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    found = scan(joined)
    for (_, name, text, _), start in zip(items, starts, strict=False):
        if name and len(text) >= SHORTEST_SECRET and (member := _member(name, text)):
            found.append(Secret(start + member[0], start + len(text), member[1], text[member[0] :]))
    if not found:
        return []

    inside: dict[int, list[Secret]] = {}
    for secret in _without_overlaps([*found, *_repeats(found, joined)]):
        for index in range(bisect_right(starts, secret.start) - 1, bisect_right(starts, secret.end - 1)):
            start, end = max(secret.start - starts[index], 0), min(secret.end - starts[index], len(texts[index]))
            if start < end:
                inside.setdefault(index, []).append(Secret(start, end, secret.kind, secret.value))

    hits: dict[tuple[str, str], Hit] = {}
    digests: dict[str, str] = {}
    names: dict[str, str] = {}
    masked_keys: dict[int, set[str]] = {}
    for index, token in enumerate(islice(_JSON_STRING.finditer(doc.raw), max(inside, default=-1) + 1)):
        if not (secrets := inside.get(index)):
            continue
        argument, _, text, owner = items[index]
        if owner is not None:
            secrets, masked = _kept_distinct(text, secrets, owner, masked_keys.setdefault(id(owner), set()))
            if owner is doc.value:
                names[text] = masked
        argument = names.get(argument, argument)[:256]
        escapes = ((*match.span(), 1) for match in _NOT_ONE_BYTE.finditer(token[1]))
        written, base = as_written((at for each in secrets for at in each[:2]), escapes), token.start(1)
        for start, end, kind, value in secrets:
            digest = digests.get(value) or digests.setdefault(value, sha256(value.encode()).hexdigest()[:12])
            if not (hit := hits.get((argument, digest))):
                message = f"holds a credential ({kind}); give it to the tool's own configuration instead"
                hit = hits[argument, digest] = Hit("credential", kind, argument, digest, message)
            hit.spans.append((base + written[start], base + written[end]))
    return list(hits.values())


def _member(name: str, text: str) -> tuple[int, str] | None:
    """Where the secret starts, and its kind, if the member's name shows that its value is one."""
    if name[-13:].lower() == "authorization" and is_authorization(text, named=True):
        return text.rindex(" ") + 1, "authorization"
    return (0, "assigned-secret") if is_assigned_secret(name, text) else None


def _repeats(found: list[Secret], text: str) -> Iterator[Secret]:
    """A secret known by its context must not survive where it stands without that context."""
    kinds = {each.value: each.kind for each in reversed(found) if len(each.value) >= _SHORTEST_REPEAT}
    left = text
    for value in sorted(islice(kinds, _SEARCHED_ANYWHERE), key=len, reverse=True):
        at = left.find(value)
        while at >= 0:
            yield Secret(at, at + len(value), kinds[value], value)
            at = left.find(value, at + len(value))
        left = left.replace(value, SEPARATOR * len(value))  # so that no place is reported twice
    if len(kinds) > _SEARCHED_ANYWHERE:  # a search for each would be quadratic, so the rest are matched as words
        for pattern in (r"""[^\x00-\x20"'`\\,;<>]{6,}""", r"[\w+/-]{6,}"):
            for word in compiled(pattern).finditer(text):
                if word[0] in kinds:
                    yield Secret(*word.span(), kinds[word[0]], word[0])


def _without_overlaps(found: list[Secret]) -> Iterator[Secret]:
    """Of equal spans the first found wins, which is the most specific."""
    covered = 0
    for secret in sorted(found, key=lambda each: (each.start, -each.end)):
        if secret.end > covered:
            yield secret if secret.start >= covered else secret._replace(start=covered)
            covered = secret.end


def _kept_distinct(key: str, secrets: list[Secret], owner: dict[str, Any], taken: set[str]) -> tuple[list[Secret], str]:
    """Strict JSON has no equal keys, so a key that would collide once masked is masked in more pieces."""
    kept: list[Span] = list(
        zip([0, *(each.end for each in secrets)], [*(each.start for each in secrets), len(key)], strict=True)
    )
    head, *tail = (key[start:end] for start, end in kept)
    rest, first, cuts = MASKED.join(tail), secrets[0], 0
    most = min(first.end - first.start - 1, _MOST_CUTS)
    while ((masked := head + MASKED * (cuts + 1) + rest) in taken or masked in owner) and cuts < most:
        cuts += 1
    if masked in taken:
        return secrets, masked
    taken.add(masked)
    pieces = [first._replace(start=at, end=at + 1) for at in range(first.start, first.start + cuts)]
    return [*pieces, first._replace(start=first.start + cuts), *secrets[1:]], masked
