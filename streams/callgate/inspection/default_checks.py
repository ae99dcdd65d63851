"""The three checks that run on every call, at any depth of its arguments."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from callgate.inspection.credentials import in_text, returned_masks
from callgate.inspection.credentials.in_payloads import find_in_arguments
from callgate.inspection.hits import DefaultCheck, Hit
from callgate.inspection.paths import own_files
from callgate.inspection.text_search import SEPARATOR, searcher, strings
from callgate.inspection.urls import private_urls
from callgate.records.messages import Message, message
from callgate.records.payload import Document

_Search = Callable[[str], bool]


def screen(doc: Document, protect: Sequence[str]) -> list[Hit]:
    """Credentials, private URLs, and paths into a `.callgate` folder or under the absolute paths in `protect`."""
    protected = tuple(protect)
    if is_clear(doc, protected):
        return []
    _, beyond_urls, own = _prefilters(protected)
    joined = SEPARATOR.join(doc.texts)
    urls = private_urls.suspects(doc.texts)
    if beyond_urls(joined):
        hits, paths = find_in_arguments(doc), set(filter(own, doc.texts))
    else:
        hits, paths = [], set()
    return hits + _located(doc, set(urls), paths, protected, bool(hits)) if urls or paths else hits


def is_clear(doc: Document, protect: tuple[str, ...]) -> bool:
    """Whether a quick look shows that `screen` and `find_masks` would find nothing. The document remembers it."""
    if doc.quick_look is None or doc.quick_look[0] != protect:
        doc.quick_look = protect, not _prefilters(protect)[0](private_urls.set_aside(doc.texts))
    return doc.quick_look[1]


@lru_cache(maxsize=64)
def _prefilters(protect: tuple[str, ...]) -> tuple[_Search, _Search, _Search]:
    own = own_files.suspect(protect)
    not_urls = f"{in_text.SUSPECT}|{own}"
    return (
        searcher(f"{not_urls}|{private_urls.SUSPECT_ASIDE}|{returned_masks.SUSPECT}"),
        searcher(not_urls),
        searcher(own),
    )


def _located(doc: Document, urls: set[str], paths: set[str], protect: tuple[str, ...], secret: bool) -> list[Hit]:
    hits: dict[tuple[DefaultCheck, str, str], Hit] = {}
    labels: dict[str, str] = {}
    seen = set()
    for argument, name, text, _ in strings(doc.value):
        if (text not in urls and text not in paths) or (argument, name, text) in seen:
            continue
        seen.add((argument, name, text))
        found: list[tuple[DefaultCheck, str, str]] = []
        if text in urls:
            found += [("private-url", kind, host) for host, kind in private_urls.private_hosts(text, name).items()]
        if text in paths:
            named = own_files.own_paths(text, name, protect)
            # Past the limit the subject is empty, so that exceptions for the first paths cannot cover the rest.
            found += [
                ("own-files", "state", path if at < own_files.MOST_PATHS else "") for at, path in enumerate(named)
            ]
        if not found:
            continue
        if argument not in labels:
            labels[argument] = in_text.redacted([argument], argument)[0] if secret else argument[:256]
        subjects = [subject[:256] for _, _, subject in found]
        for (check, kind, _), subject in zip(
            found, in_text.redacted(subjects, text) if secret else subjects, strict=True
        ):
            hit = Hit(check, kind, labels[argument], subject, _message(check, kind, subject))
            hits.setdefault((check, hit.argument, subject), hit)
    return list(hits.values())


def _message(check: DefaultCheck, kind: str, subject: str) -> Message:
    if check == "own-files":
        return message("own-files/path", subject)
    if kind == "unreadable":
        return message("private-url/unreadable")
    return message("private-url/host", subject, kind)
