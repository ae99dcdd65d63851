"""Guesses a tool's effect from its name. The guess only shapes a draft policy, which denies a tool whose effect is
unclear.
"""

import re
from typing import Literal

Effect = Literal["read", "write", "destructive"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READ = _words("""get list read search find fetch lookup look show describe view count check inspect browse retrieve
    calculate compute glob grep ls cat stat status diff tree info preview validate think""")
# These are verbs wherever they stand, so `search_replace` is no read.
_WRITE = _words("""write create add edit modify replace insert append send put save set rename move upload publish
    submit apply approve assign invite pay reply reschedule reserve restart rollback notify enable upsert mark""")
# These are nouns after a reading verb, as in `get_post`.
_WRITE_OR_NOUN = _words("""post update commit push merge book schedule refund transfer share deploy comment patch start
    stop close copy checkout fork scale charge email order import sync grant redeem release tag""")
_DESTRUCTIVE = _words("""delete remove drop destroy purge erase wipe truncate kill terminate revoke reset rm rmdir
    unlink uninstall clear cancel overwrite prune disable""")
_RUNS_ANYTHING = _words("exec execute eval evaluate bash shell sh run invoke")
_NEVER_NOUNS = _words("get find fetch describe retrieve")
_JOINING = _words("and or then")
_VERBS = _READ | _WRITE | _WRITE_OR_NOUN | _RUNS_ANYTHING


def effect_of(name: str, hint: Effect | None) -> tuple[Effect | None, str]:
    """Return the effect, or None if it is unclear, and the reason. `hint` is the effect that the tool declares."""
    named = _named(name)
    if hint is None:
        if named is None:
            return None, "its name does not say what it does"
        return (None, "it does whatever it is told") if named == "anything" else (named, "guessed from its name")
    agrees = named in (None, hint) or (hint == "destructive" and named != "read")
    return (hint, "as declared") if agrees else (None, f"it is declared {hint}, which its name contradicts")


def _named(name: str) -> Effect | Literal["anything"] | None:
    if _DESTRUCTIVE.intersection(_split(name)):
        return "destructive"
    words = _split(re.split(r"[:/.]|__", name)[-1])  # a server called `search` may have tools that write
    verbs = [word for word in words if word in _VERBS]
    if not verbs or not name.isascii():
        return None
    joined = bool(_JOINING.intersection(words))
    if _RUNS_ANYTHING.intersection(verbs if joined else verbs[:1]):
        return "anything"
    if verbs[0] not in _READ or _WRITE.intersection(verbs) or (joined and _WRITE_OR_NOUN.intersection(verbs)):
        return "write"
    return "read" if not joined and _reads(words, verbs[0]) else None


def _reads(words: list[str], verb: str) -> bool:
    """After another word, most reading verbs may be nouns, as in `toggle_status` and `change_list_name`."""
    if words[0] == verb:
        return words[:2] not in (["check", "in"], ["check", "out"])
    return words[-1] != verb and (verb in _NEVER_NOUNS or (verb in ("list", "search") and words[-1].endswith("s")))


def _split(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
