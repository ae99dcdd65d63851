"""Telling a secret from a placeholder, a name or code, where only its context suggests that it is one."""

import re

from callgate.policy.checks.text import compiled, searcher

SECRET_NAME = (
    "pass(?:word|wd|phrase)|pwd|[_-]pass|secrets?|token|credentials?|authorization"
    "|(?:api|access|secret|private|account|auth|signing|encryption|master|subscription|app|client)[_. -]?keys?"
    "|secret_key_base"
)
_ENDS_IN_SECRET_NAME = f"(?i)(?:{SECRET_NAME})$"
_PASSWORD_NAME = "(?i)(?:pass(?:word|wd|phrase)?|pwd)$"
# Tokens that grant nothing: cursors, request ids, a currency, a lexer's tokens.
_HARMLESS_NAME = (
    "(?i)(?:page|paging|pagination|next|prev|previous|continu(?:e|ation)|cursor|sync|delta|resum(?:e|ption)|scroll"
    "|start|starting|forward|backward|marker|change|idempotency|request|client|cancel|cancellation|lock|dedup"
    "|[cx]srf|authenticity|public|publishable|device|[be]os|pad)[_. -]?token$"
)
_PLACEHOLDER = (
    r"(?i)^(?:\$[{(]|\$[a-z_]+$|(?-i:\$[A-Z_0-9]+$)|%[(s]|%[a-z0-9_]+%$|#?\{|<|\[)|\$\{|\{\{|x{5}|\*{3}|\.{3}|…|•"
    r"|(?:^|[^a-z])(?:your|insert|replace|example|sample|dummy|fake)[_-]|[_-]here$|change[_-]?(?:me|it)"
    r"|placeholder|redacted|masked"
    r"|^(?:(?:my|your|the|db|user|api|access|auth)[_-]?)?(?:pass(?:word|wd)?|pwd?|token|key)$"
    r"|^(?:x+|\*+|none|null|true|false)$|^your"
)
_IDENTIFIER = r"[A-Za-z_$]+\d{0,3}"
_DOT = r"(?:\??\.|->|::)"
_NOT_A_SECRET = "^(?:{})".format(
    "|".join(
        (
            r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|0x[0-9a-fA-F]{40}$|[0-9:.TZ+-]+$",  # id or time
            r"[a-z][a-z0-9+]*://|arn:|(?:~|\.{0,2})(?:/[a-z0-9_.-]+){2}|[A-Za-z]:\\",  # where it is kept
            r"[a-z0-9_.+-]+@[a-z0-9-]+\.[a-z]{2}",
            r"(?:[a-z0-9]{1,8}[-_./])*[a-z]{4,12}(?:[-_./][a-z0-9]{1,8}){2,}$",  # a resource's name
            r"pk_(?:live|test)_|\$(?:2[aby]|argon2|[156y]\$)|sha[0-9]+[:-]|ENC[\[(]",  # public, hashed or encrypted
            rf"{_IDENTIFIER}(?:{_DOT}{_IDENTIFIER})*[(\[](?:.*[(\[)\]]|[A-Za-z0-9_.]*)$",  # a call
            rf"{_IDENTIFIER}(?:{_DOT}{_IDENTIFIER})+!?$|[A-Z]+\d{{0,3}}(?:_[A-Z]*\d{{0,3}})+$",  # a variable
        )
    )
).replace(r"\d", "[0-9]")
_PIECE = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_WORD = re.compile("(?i)(?=...)[^aeiouy0-9]{0,3}(?:[aeiouy]{1,3}[^aeiouy]{1,3})*+[aeiouy]{0,2}")
_LOOKED_AT = 128
SHORTEST_SECRET = 10


def is_placeholder(value: str) -> bool:
    return searcher(_PLACEHOLDER)(value[:_LOOKED_AT])


def looks_random(value: str, shortest: int = 16) -> bool:
    """Generated values change between letters, case and digits far more often than words and names do."""
    value = value[:_LOOKED_AT]
    if len(value) < shortest or len(set(value)) < 7 or not compiled("[!-~]+").fullmatch(value):
        return False
    if is_placeholder(value) or searcher(_NOT_A_SECRET)(value):
        return False
    if compiled("[0-9a-f]+|[0-9A-F]+").fullmatch(value):
        return True
    pieces = _PIECE.findall(value)
    size = sum(map(len, pieces))
    in_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    if not compiled("[0-9]").search(value):
        return len(value) >= 16 and size < 3 * len(pieces) and in_words < 0.65 * size
    return size < (3.6 if len(value) >= 32 and "_" not in value else 2.7) * len(pieces) or in_words < 0.5 * size


def is_assigned_secret(name: str, value: str) -> bool:
    """Whether this value, given to this name, is a secret."""
    name = name[-40:]
    if len(value) < SHORTEST_SECRET or not searcher(_ENDS_IN_SECRET_NAME)(name) or searcher(_HARMLESS_NAME)(name):
        return False
    if not searcher(_PASSWORD_NAME)(name):
        return looks_random(value)
    chosen_by_a_person = (
        compiled(r"(?=.*[A-Za-z])(?=.*[0-9])(?=.*[!@#$%^&*])[!-~]+").fullmatch(value[:_LOOKED_AT])
        and not is_placeholder(value)
        and not searcher(_NOT_A_SECRET)(value[:_LOOKED_AT])
    )
    return bool(chosen_by_a_person) or looks_random(value, 12)
