"""Valid forms that the parser does not know, as tokens of like forms that it does.

The result is only parsed, to see that the statement has the structure of a query. Words and calls are checked on the
tokens as they were written, so nothing that is left out here escapes those checks.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from callgate.inspection.text_search import compiled

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

_NAME = r"(?:\w+|\[[^]]*\])"
_SIMPLE = r"(?:(?!(?:SELECT|FOR) )\w+|'[^' ]*')"  # a word that starts no query and takes no lock, or a short string
_TYPE_OR_WORDS = rf"(?:{_SIMPLE} |\( (?:\w+ |, )++\) )++"
# Each is a pattern over the tokens, of which each ends with one space, and the SQL that takes the place of the match.
_FORMS = (
    (r"^TABLE ", "SELECT * FROM"),
    (r"(?<=\? )[0-9]+ ", ""),  # a numbered parameter
    (r"USING [<>] ", ""),  # ORDER BY a USING <
    (r"! [<>] ", "<"),
    (rf"INDEX = (?:{_NAME} |\( {_NAME} \) )", "NOLOCK"),
    (r"(?<!WITH )\( NOLOCK \) ", ""),
    (r"OPTIMIZE FOR \( (?:@ \w+ (?:UNKNOWN |= \S+ )(?:, )?)++\) ", "RECOMPILE"),
    (r"USE HINT \( (?:'\w+' (?:, )?)++\) ", "RECOMPILE"),
    (r"(?:NULL|ABSENT) ON NULL ", ""),
    (rf"RETURNING {_TYPE_OR_WORDS}(?=\) )", ""),
    (r"WITH(?:OUT)? (?:CONDITIONAL |UNCONDITIONAL )?(?:ARRAY )?WRAPPER ", ""),
    (rf"(?:NULL|ERROR|DEFAULT {_SIMPLE}) ON (?:EMPTY|ERROR) ", ""),
    (r"EXISTS (?=PATH )", ""),
    (r"(?:TRY_)?PARSE (?=\( )", "CAST"),
    (r"USING '[\w-]+' (?=\) )", ""),
)
# PostgreSQL lets extensions make an operator from any run of these characters.
_OPERATOR = (r"(?:[-+*/<>=~!@#%^&|]+ ){2,}+", "<")


def respelled(tokens: list[Token], words: list[str], tokenizer: Any, *, has_own_operators: bool) -> list[Token]:
    """Replace each form that the parser does not know. `words` are the tokens as written, in capitals."""
    pairs = [(compiled(r"\s").sub("_", word), token) for word, token in zip(words, tokens, strict=True)]
    for pattern, replacement in (*_FORMS, _OPERATOR) if has_own_operators else _FORMS:
        text = "".join(f"{word} " for word, _ in pairs)
        kept, done, position = [], 0, 0
        for found in compiled(rf"(?<![^ ])(?:{pattern})").finditer(text):
            start = done + text.count(" ", position, found.start())
            kept += pairs[done:start] + [(token.text, token) for token in tokenizer.tokenize(replacement)]
            done, position = start + found[0].count(" "), found.end()
        pairs = kept + pairs[done:]
    return [token for _, token in pairs]
