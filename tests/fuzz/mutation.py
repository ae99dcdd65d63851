"""Mutations that keep much of a text's structure, so that they get past a parser's first line of defence."""

import re

_TOKENS = re.compile(rb'"(?:[^"\\\n]|\\.){0,200}"|[\w.-]+|.', re.DOTALL)
_VALUES = (
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e999", b"1e-400", b"NaN", b"9" * 19, b"9" * 400, b"9" * 5000),
    *(b"[]", b"{}", b"[[]]", b"[null]", b'{"type":{}}', b"[" * 2000, b"[" * 300 + b"]" * 300, b"(" * 2000),
    *(b'""', b'"\\ud800"', b'"\\u0000"', b'"*"', b'"../.."', b'"%s"' % (b"x" * 300), '"İ²٣\u202e"'.encode()),
    *(b"9999-12-31", b"0001-01-01", b"999999999999w", b"0s", b"*a", b"&a", b"<<", b"!!binary", b"$ref"),
)
_PIECES = (
    *(bytes([byte]) for byte in b"[]{}():,;-?*&!|<>'\"`#$%@/\\=.~ \t\r\n\0\x7f\x80\xff"),
    *(b"\xef\xbb\xbf", b"\xff" * 9 + b"\1", b"\\u", b"%00", b"://", b"/*", b"$(", b"${", "ß\u2028²".encode()),
)


def mutate(data, rng):
    tokens = _TOKENS.findall(data) or [b""]
    words = [at for at, token in enumerate(tokens) if len(token) > 1 or token.isalnum()] or [0]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, word = rng.randrange(len(tokens)), rng.choice(words)
        match rng.randrange(9):
            case 0 | 1 | 2:
                tokens[word] = rng.choice(_VALUES)
            case 3:
                tokens[word] = tokens[rng.choice(words)]
            case 4:
                tokens[at] = rng.choice([rng.choice(_PIECES), rng.randbytes(1)])
            case 5:
                cut = rng.randint(0, len(tokens[word]))
                tokens[word] = tokens[word][:cut] + rng.choice(_PIECES) + tokens[word][cut:]
            case 6:
                span = tokens[at : at + rng.choice([1, 4, len(tokens)])]
                tokens[at : at + len(span)] = [b""] * len(span)
            case _:
                lines = b"".join(tokens).splitlines(keepends=True) or [b""]
                moved = rng.choice([lines.pop, lines.__getitem__])(rng.randrange(len(lines)))
                if rng.random() < 0.7:
                    lines.insert(rng.randint(0, len(lines)), moved)
                return b"".join(lines)
    return b"".join(tokens)
