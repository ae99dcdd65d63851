"""Passwords that people choose. They look like words and variables, so the way they are written has to settle it."""

from typing import Literal

from callgate.inspection.credentials.heuristics import is_assigned_secret, is_placeholder, is_reference, plain_name
from callgate.inspection.text_search import compiled, searcher

# How a value is written, from the surest sign that it is data to the weakest:
#   environment  `DB_PASSWORD=x`, or a member with such a name
#   setting      quoted in a settings file, in an XML element, after a command's option, or a JSON member
#   line         without quotes and alone on its line with its name, as in YAML and INI files
#   literal      quoted anywhere else, which is mostly in source code, where a plain word is a test's or a label
#   inline       without quotes anywhere else, where it is most often a variable
Form = Literal["environment", "setting", "line", "literal", "inline"]

SHORTEST_PASSWORD = 4
_LONGEST_PASSWORD = 80
_LONGEST_WORD = 20

# "Pass" is also a word of compilers and test runners, so a plain word counts only under the names that are sure.
_SURE_NAME = (
    "(?i)(?:pass(?:word|wd|phrase)|requirepass|(?:db|sql|pg|mongo|redis|mq|smtp|mail|ftp|ssh|ldap|admin|root|user"
    "|auth|default)[_.-]?(?:pass|pwd?))$"
)
_LIKELY_NAME = "(?i:pwd|[_-]pw|(?:^|[^a-z])pass)$|[a-z]Pass$"
_SIGNING_NAME = "(?:^|[^A-Za-z])SECRET(?:_KEY)?$"
# A switch, a message or an action that has to do with a password; a shell's working directory; a file or a package.
_ABOUT_A_PASSWORD = (
    "(?i)(?:^|[^a-z])(?:invalid|wrong|bad|incorrect|missing|empty|forgot|forget|reset|change|show|hide|enter|use|has|is"
    "|no|needs?|requires?|ask|prompt|allow|check|get|set|save|store|icon|label|msg|err|error|hashed|encrypted)"
    "[_. -]?(?:(?:for|your|old|new|empty)[_. -]?)?pass(?:word|wd|phrase)$|(?:^|[^a-z_])(?-i:(?:OLD)?PWD|PASS)$"
    "|/pass(?:wd|word)$"
)
# What schemas, settings and documentation say about a password: its type, its state or how it is encoded.
_DESCRIPTIONS = (
    "str|string|text|bytes?|bytearray|char|varchar|bool|boolean|int|integer|number|object|array|list|dict|unicode|any"
    "|unknown|undefined|never|latest|void|callable|function|nil|required|optional|hidden|empty|blank|unset|missing|invalid"
    "|incorrect|wrong|valid|enabled?|disabled?|yes|off|auto|default|prompt|ask|stdin|file|files|compat|env|plain"
    "|plaintext|cleartext|encrypted|hashed|generated|random|sensitive|removed|omitted|filtered|expired|changed|same"
    "|always|value|values|data|input|field|name|args?|argv|params?|options?|config|result|self|this|todo|write|read"
    "|u?int|utf|base|sha|md|aes|rc|crypt|bcrypt|scrypt|argon2id|argon|pbkdf|scram|latin|pkcs|rfc|iso|ntlm|oauth|ascii"
)
_DESCRIPTION = f"(?i)^(?:{_DESCRIPTIONS})(?:[_-]?(?:{_DESCRIPTIONS}|[0-9]{{1,4}}))*[.:!?]?$"
# What people type in a test or an example.
_MADE_UP = (
    "(?i)^(?:(?:test(?:ing)?|dummy|fake|mock|sample|example|foo|bar|baz|spam|eggs|blah|some|wrong|bad|invalid|other"
    "|another|new|old)[_ -]?)+(?:pass(?:word|wd|phrase)?|pwd?|secret|user|thing)?[_-]?[0-9]{0,4}!?$"
)
_FIRST_GUESS = (
    "(?i)^(?:(?:my|your|super|very|secure|strong|dev|local)[_-]?)*"
    "(?:p[a@]ss(?:w[o0]rd)?|secret|s3cr[e3]t|admin|root|user|abc|dev|postgres|mysql)?"
    "[_-]?(?:1|2|123|1234|12345|123456|456)?!?$"
)
_NAME_OF_A_PASSWORD = (
    "^(?:[a-z_][A-Za-z_.-]*[0-9]?(?i:pass|pw|secret|cred)|pass|pw|secret|cred)[A-Za-z_.-]*[0-9]{0,2}$"
    "|^(?i:pass|pw|secret|cred)[A-Za-z_.-]*$"
)
_NAME_OF_A_THING = "^[a-z]+[0-9]{0,3}(?:[_./-][a-z]+[0-9]?)+$"
# Other things that are given to a password's name.
_NOTATION = "|".join(
    (
        r"[{}<>`\\]|%[sdrvq(]|\$[(]|^__|\(\)",  # a template
        r"^[$%@:#!&*(/~.=?+|-][A-Za-z_.-]*[0-9]?[)%@]?$|^[$:][0-9]+$|^[*-]",  # a variable, an anchor or an option
        r"^[a-z_]+[:|](?:[a-z/*]|[0-9]{1,3}(?:$|[|,]))",  # a validation rule such as `min:8`
        r"^[0-9]{4}-[0-9]{2}-[0-9]{2}|^0[xX][0-9a-fA-F]+$",  # a date or a constant
    )
)
_WORDS = "(?:[A-Z]?[a-z]{2,}|[A-Z]{2,})(?:[A-Z][a-z]{2,}|[ _.-](?:[A-Z]?[a-z]+|[A-Z]+))*"


def is_chosen_password(name: str, value: str, form: Form) -> bool:
    """Whether a value that does not look generated is a password all the same."""
    name = plain_name(name)
    if not SHORTEST_PASSWORD <= len(value) <= _LONGEST_PASSWORD:
        return False
    signs = form in ("environment", "setting") and searcher(_SIGNING_NAME)(name)
    sure = searcher(_SURE_NAME)(name)
    if not sure and (not (signs or searcher(_LIKELY_NAME)(name)) or searcher(_NAME_OF_A_THING)(value)):
        return False
    if searcher(_ABOUT_A_PASSWORD)(name) or _stands_for_a_password(value, form):
        return False
    if " " in value:  # anywhere else, a sentence is far more often a message than a passphrase
        is_phrase = form == "environment" or (name.lower().endswith("phrase") and value.islower())
        return sure and is_phrase and not searcher("(?i)pass|^ | $|[:.]$")(value)
    if searcher(r"\pL")(value) and searcher("[0-9!@#$%^&*]")(value):
        # Without quotes, a short name with a digit such as `tmp2` is a variable.
        return len(value) >= (7 if form in ("line", "inline") else 5) and (sure or form != "inline")
    return (sure or (signs and form == "environment")) and _is_plain_password(name, value, form)


def _stands_for_a_password(value: str, form: Form) -> bool:
    """Whether a value is a placeholder for a password, describes one, or says where to find it."""
    if is_placeholder(value) or is_reference(value) or searcher(f"{_DESCRIPTION}|{_MADE_UP}|{_NOTATION}")(value):
        return True
    return form != "environment" and searcher(_NAME_OF_A_PASSWORD)(value)


def _is_plain_password(name: str, value: str, form: Form) -> bool:
    """Whether letters alone, or digits alone, are a password."""
    if value.isdigit():
        return form == "environment" or (form != "inline" and len(value) >= 6)
    if form in ("literal", "inline"):
        return False
    if form == "environment" or (name[-4:].isupper() and "_" not in value):
        return searcher(r"^\pL[\pL_-]+$")(value)
    # Here a capitalised word is a label or a type, and an underscore marks a variable.
    return searcher("^[a-z][a-z-]+[a-z]$")(value) or (searcher("^[A-Za-z]{8,}$")(value) and not is_ordinary(value))


def is_ordinary(value: str) -> bool:
    """Whether this could well stand in a text that has no secret in it, as a word, a name or a number does."""
    if len(value) > _LONGEST_WORD:
        return False
    if value.isdigit() or searcher(_DESCRIPTION)(value) or (value.isalpha() and not value.isascii()):
        return True
    return compiled(_WORDS).fullmatch(value) is not None and not searcher("(?i)[b-df-hj-np-tv-xz]{6}")(value)


def is_throwaway(value: str) -> bool:
    """Whether this is the sort of password that is made up for a test or a local database."""
    return (is_ordinary(value) or searcher(_FIRST_GUESS)(value)) and not is_assigned_secret("password", value)
