"""Telling a secret from a placeholder, a name or code, where only its context suggests that it is one."""

import re

from callgate.inspection.text_search import compiled, searcher

SECRET_NAME = (
    "pass(?:word|wd|phrase)|pwd|[_-]pass|secrets?|token|credentials?|authorization"
    "|(?:api|access|secret|private|account|auth|signing|encryption|master|subscription|app|client)[_. -]?keys?"
    "|secret_key_base"
)
_ENDS_IN_SECRET_NAME = f"(?i)(?:{SECRET_NAME})$"
_PASSWORD_NAME = "(?i)(?:pass(?:word|wd|phrase)?|pwd)$"
# What may follow a password's name, as in `DB_PASSWORD_2` and `password_confirmation`.
VARIANT = "(?:_?[0-9]{1,2}|_(?i:prod|production|dev|staging|confirm|confirmation))"
_PAGING = "page|paging|pagination|next|prev|previous|continu(?:e|ation)|cursor|sync|delta|resum(?:e|ption)|scroll|skip"
CURSOR_NAME = rf"(?i:(?:{_PAGING})[_. \x00-]?token|cursor|marker|continuation|bookmark|scroll_?id|next(?:[_-]?page)?)"
# Tokens that grant nothing: cursors, the ids of requests and of versions, public keys, a lexer's tokens.
# The second group is harmless only as an API spells it. In capitals it is more likely a service's name.
_HARMLESS_NAME = (
    f"(?i:(?:{_PAGING}|start|starting|forward|backward|marker|change|idempotency|request|client|cancel|cancellation"
    "|lock|dedup|[cx]srf|authenticity|public(?:[_. -]?key)?|publishable|device|[be]os|pad)[_. -]?token)$"
    "|(?i:offset|seek|more|after|before|bookmark|sequence|iterator|checkpoint|creation|concurrency|version|batch"
    "|results?|query|task)[_. -]?[Tt]oken$"
)
_PLACEHOLDER = (
    r"(?i)^(?:\$[{(]|\$[a-z_]+$|(?-i:\$[A-Z_0-9]+$)|%[(s]|%[a-z0-9_]+%$|#?\{|<|\[)|\$\{|\{\{|x{5}|\*{3}|\.{3}|…|•"
    r"|(?:^|[^a-z])(?:your|insert|replace|example|sample|dummy|fake)[_-]|[_-]here$|change[_-]?(?:me|it)"
    r"|placeholder|redacted|masked"
    r"|^(?:(?:my|your|the|db|user|api|access|auth)[_-]?)?(?:pass(?:word|wd)?|pwd?|token|key)\]*$"
    r"|^(?:x+|\*+|none|null|true|false|foo|bar|baz)$|^your"
)
_IDENTIFIER = r"[A-Za-z_$]+\d{0,3}"
_DOT = r"(?:\??\.|->|::)"
_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# Some services issue random UUIDs as keys. Under any other name a UUID is an id.
_KEY_NAME = "(?i)(?:api[_. -]?(?:key|token)|client[_. -]?secret|secret[_. -]?key)$"
_RANDOM_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_REFERENCE = "^(?:{})".format(
    "|".join(
        (
            r"[a-z][a-z0-9+]*://|arn:|(?:~|\.{0,2})(?:/[a-z0-9_.-]+){2}|[A-Za-z]:\\",  # where it is kept
            r"(?:vault|ssm|secretsmanager|file):[a-z0-9_.-]*/",
            r"/?\^[(\[]|.*\[_?(?:a-z|A-Z|0-9)",  # a regular expression
            r"[~^]?[0-9]+\.[0-9]+\.[0-9]+(?:-[a-z]|$)",  # a package's version
            r"[a-z0-9_.+-]+@[a-z0-9-]+\.[a-z]{2}",
            r"pk_(?:live|test)_|ENC[\[(]",  # public or encrypted
            r"\$(?:2[aby]|argon2|[156y]\$)|(?:md5|pbkdf2_sha[0-9]+|argon2)\$|sha[0-9]+[:-]",  # hashed
            r"@?[A-Z]+[0-9]{0,3}(?:_[A-Z]*[0-9]{0,3})+@?$",  # a variable of the environment
        )
    )
)
_NOT_A_SECRET = "{}|^(?:{})".format(
    _REFERENCE,
    "|".join(
        (
            rf"{_UUID}$|0x[0-9a-fA-F]{{40}}$|[0-9:.TZ+-]+$",  # id or time
            r"(?:[a-z0-9]{1,8}[-_./])*[a-z]{4,12}(?:[-_./][a-z0-9]{1,8}){2,}$",  # a resource's name
            rf"{_IDENTIFIER}(?:{_DOT}{_IDENTIFIER})*[(\[](?:.*[(\[)\]]|[A-Za-z0-9_.]*)$",  # a call
            rf"{_IDENTIFIER}(?:{_DOT}{_IDENTIFIER})+!?$",  # an attribute
        )
    ),
).replace(r"\d", "[0-9]")
_EXPRESSION = rf"(?:[!&*@(\[{{]{{0,3}})([A-Za-z_$]\w*+(?:{_DOT}[A-Za-z_$]\w*+)*+)(.*)"
_OPERATOR = r"^(?:&&|\|\||\?\?|[!=]=.|\?.+:|[)}\]]+[^)}\].])"
_NOT_IN_MINIFIED_CODE = "[@#^~%$]|[A-Z]{3}|[0-9][A-Za-z]"
_AFTER_AN_ATTRIBUTE = r"^[!?:)}\]]*$|^[)}\]]*[+*/|&?=-][A-Za-z0-9_.()}\[\]|&?:=+-]*$"
_NUMBERED_NAME = "(?i)b(?:ase)?(?:32|64)|utf_?(?:8|16)|sha_?(?:1|256|512)|md5|(?:ed|x)25519|x509|oauth2|pkcs[0-9]+"
_PIECE = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_WORD = re.compile("(?i)(?=...)[^aeiouy0-9]{0,3}(?:[aeiouy]{1,3}[^aeiouy]{1,3})*+[aeiouy]{0,2}")
_LOOKED_AT = 128
SHORTEST_SECRET = 10


def plain_name(name: str) -> str:
    """The end of a name, without what makes it a variant of a password's name."""
    name = name[-48:]
    return compiled(f"{VARIANT}$").sub("", name) if searcher(f"(?i:password){VARIANT}$")(name) else name


def is_placeholder(value: str) -> bool:
    return searcher(_PLACEHOLDER)(value[:_LOOKED_AT])


def is_reference(value: str) -> bool:
    """Whether a value says where a secret is kept or what it must be like, or is a form of it that is not secret."""
    return searcher(_REFERENCE)(value[:_LOOKED_AT])


def is_code(value: str, following: str, in_environment: bool) -> bool:
    """Whether a value without quotes starts an expression. `following` is the character that ended the value."""
    if not (match := compiled(_EXPRESSION).match(value[:_LOOKED_AT])):
        return False
    path, rest = match.groups()
    ends_line = following in "\0\r\n"
    if rest.startswith(("(", "[", "{")):
        # A call or a subscript is closed or goes on, where a generated password would end anyhow.
        if ends_line and rest[-1] not in "([{}])":
            return not in_environment and _reads_as_names(path)
        return _reads_as_names(path) or searcher(r"^[]A-Za-z0-9_.:=*+({})\[-]*$")(rest)
    if in_environment and ends_line:
        return False
    if searcher(_OPERATOR)(rest) and not ends_line:
        return _reads_as_names(path) or (len(path) <= 2 and not searcher(_NOT_IN_MINIFIED_CODE)(rest))
    if searcher(r"\.|->|::")(path) and searcher(_AFTER_AN_ATTRIBUTE)(rest):
        return _reads_as_names(path) or searcher(r"^[a-z0-9_]{1,3}(?:\.[a-z0-9_]{1,3})+$")(path)
    # A variable or a type with a number inside it, such as `b64_key` or `Ed25519PrivateKey`.
    return (
        not rest.strip(")]}")
        and searcher(_NUMBERED_NAME)(path)
        and searcher("_|[A-Z][a-z]{2}")(path)
        and _reads_as_names(path)
    )


def _reads_as_names(path: str) -> bool:
    """Whether most of the letters are in words, as they are in code and are not in a generated value."""
    path = compiled(_NUMBERED_NAME).sub("Name", path)
    letters = sum(map(len, compiled("[A-Za-z]+").findall(path)))
    words = [word for word in compiled("[A-Z]?[a-z]{3,}").findall(path) if searcher("[aeiouyAEIOU]")(word)]
    return 2 * sum(map(len, words)) > letters and len(_PIECE.findall(path)) * 3 <= len(path) + 3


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
    # These seven letters make up about a twentieth of English text and a quarter of the alphabet.
    if value.isalnum() and in_words < 0.9 * size and len(compiled("(?i)[jkqvwxz]").findall(value)) >= max(4, size / 6):
        return True
    if not compiled("[0-9]").search(value):
        return len(value) >= 16 and size < 3 * len(pieces) and in_words < 0.65 * size
    return size < (3.6 if len(value) >= 32 and "_" not in value else 2.7) * len(pieces) or in_words < 0.5 * size


def is_assigned_secret(name: str, value: str) -> bool:
    """Whether this value, given to this name, is a secret."""
    name = plain_name(name)
    if len(value) < SHORTEST_SECRET or not searcher(_ENDS_IN_SECRET_NAME)(name) or searcher(_HARMLESS_NAME)(name):
        return False
    if not searcher(_PASSWORD_NAME)(name):
        return looks_random(value) or (
            searcher(_KEY_NAME)(name) and searcher(_RANDOM_UUID)(value) and len(set(value)) > 8
        )
    chosen_by_a_person = (
        compiled(r"(?=.*[A-Za-z])(?=.*[0-9])(?=.*[!@#$%^&*])[!-~]+").fullmatch(value[:_LOOKED_AT])
        and not is_placeholder(value)
        and not searcher(_NOT_A_SECRET)(value[:_LOOKED_AT])
    )
    return bool(chosen_by_a_person) or looks_random(value, 12)
