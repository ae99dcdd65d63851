"""Credentials in a payload, with the byte ranges that mask them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from hashlib import sha256
from itertools import accumulate, islice
from typing import Any

from callgate.inspection.credentials.heuristics import SECRET_NAME, VARIANT, is_assigned_secret, looks_random
from callgate.inspection.credentials.in_text import (
    MASKED,
    SUSPECT,
    Secret,
    as_written,
    candidates,
    is_authorization,
    without_signed_links,
)
from callgate.inspection.credentials.passwords import SHORTEST_PASSWORD, is_chosen_password, is_ordinary, is_throwaway
from callgate.inspection.hits import Hit
from callgate.inspection.text_search import SEPARATOR, compiled, searcher, strings
from callgate.records.messages import message
from callgate.records.payload import Document, Span

_JSON_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_NOT_ONE_BYTE = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|[\xc0-\xff][\x80-\xbf]+")
_ENDS_LIKE_A_SECRET_NAME = f"(?i)(?:{SECRET_NAME}|pass|pw){VARIANT}?$"
_SHORTEST_REPEAT = 6
_SHORTEST_INSIDE_A_WORD = 10
_KNOWN_BY_CONTEXT = ("assigned-secret", "authorization", "connection-password", "url-password")
_SEARCHED_ANYWHERE = 32
_MOST_CUTS = 64


def find_credentials(doc: Document) -> list[Hit]:
    """One hit for each credential in each argument, in written order."""
    return _find(doc, arguments=False)


def find_in_arguments(doc: Document) -> list[Hit]:
    """The credentials that stop a call: all that `find_credentials` finds but two sorts of password that people choose.

    One is the tool's own `password` parameter, without which nobody could sign in or change a password. The other is a
    throwaway such as `POSTGRES_PASSWORD=postgres`, which an agent makes up whenever it writes a test or a compose file.
    """
    return _find(doc, arguments=True)


def _find(doc: Document, arguments: bool) -> list[Hit]:
    if not searcher(SUSPECT)(SEPARATOR.join(doc.texts)):
        return []
    items = list(strings(doc.value))
    texts = [item[2] for item in items]
    joined = SEPARATOR.join(texts)
    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    found = candidates(joined)
    for (argument, name, text, _), start in zip(items, starts, strict=False):
        if name and len(text) >= SHORTEST_PASSWORD and (member := _member(name, text, arguments and name == argument)):
            found.append(Secret(start + member[0], start + len(text), member[1], text[member[0] :]))
    if arguments:
        found = [each for each in found if each.kind != "assigned-secret" or not is_throwaway(each.value)]
    if not (found := without_signed_links(found, joined)):
        return []

    repeats = [
        each
        for each in _repeats(found, joined)
        if _is_strong(each) or (items[bisect_right(starts, each.start) - 1][3] is None and _stands_alone(each, joined))
    ]
    inside: dict[int, list[Secret]] = {}
    for secret in _without_overlaps([*found, *without_signed_links(repeats, joined)]):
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
                said = message("credential/in-argument", kind)
                hit = hits[argument, digest] = Hit("credential", kind, argument, digest, said)
            hit.spans.append((base + written[start], base + written[end]))
    return list(hits.values())


def _member(name: str, text: str, is_parameter: bool) -> tuple[int, str] | None:
    """Where the secret starts, and its kind, if the member's name shows that its value is one."""
    if not searcher(_ENDS_LIKE_A_SECRET_NAME)(name[-32:]):
        return None
    if name[-13:].lower() == "authorization" and is_authorization(text, named=True):
        return text.rindex(" ") + 1, "authorization"
    if is_assigned_secret(name, text) or (
        not is_parameter and is_chosen_password(name, text, "environment" if name.isupper() else "setting")
    ):
        return 0, "assigned-secret"
    return None


def _is_strong(secret: Secret) -> bool:
    """Whether the same characters cannot turn up by chance, so that they are the secret even in a key or a word."""
    return secret.kind not in _KNOWN_BY_CONTEXT or looks_random(secret.value, 12)


def _stands_alone(secret: Secret, text: str) -> bool:
    """Whether a repeat is more than the chance beginning or end of a longer word."""
    neighbours = text[max(0, secret.start - 1) : secret.start] + text[secret.end : secret.end + 1]
    return len(secret.value) >= _SHORTEST_INSIDE_A_WORD or not any(map(str.isalnum, neighbours))


def _repeats(found: list[Secret], text: str) -> Iterator[Secret]:
    """A secret known by its context must not survive where it stands without that context.

    A password that is an ordinary word is the exception. Masking that word elsewhere would damage the text, and would
    tell the reader which word the password is.
    """
    kinds = {each.value: each.kind for each in reversed(found) if len(each.value) >= _SHORTEST_REPEAT}
    kinds = {value: kind for value, kind in kinds.items() if not is_ordinary(value)}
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
