"""Characters that come with pasted text, and that a reader cannot see or takes for others."""

import re
import unicodedata

from msgspec import Struct

_MOST = 1000
_FOREIGN_LETTER = "[\u0370-\u052f]"  # Greek and Cyrillic, which have twins of Latin letters
_ODD = re.compile(
    "[\t\u00a0\u00ab\u00ad\u00b4\u00bb\u02bc\u034f\u061c\u115f\u1160\u1680\u180e\u2000-\u201f\u2022\u2024\u202a-\u202f"
    "\u2032\u2033\u205f-\u206f\u2212\u2800\u3000\u3164\ufe00-\ufe0f\uff01-\uff5e\uffa0\U000e0000-\U000e01ef]"
    f"|(?<=[A-Za-z_]){_FOREIGN_LETTER}|{_FOREIGN_LETTER}(?=[A-Za-z_])"
)
_PROSE = re.compile(r"^ *#.*| # .*|(?<=\bdescription: ).*")
_LINE_END = re.compile(r"\r\n|\r|\n")


class Lookalike(Struct, frozen=True):
    line: int
    column: int
    character: str

    def __str__(self) -> str:
        name = "tab" if self.character == "\t" else unicodedata.name(self.character, "control character").lower()
        return f"line {self.line}, column {self.column} has U+{ord(self.character):04X} ({name})"


def character_at(text: str, position: int) -> Lookalike:
    lines = _LINE_END.split(text[:position])
    return Lookalike(len(lines), len(lines[-1]) + 1, text[position])


def lookalikes(text: str) -> list[Lookalike]:
    """Find the first such character on each line of a YAML file. Comments and descriptions may hold any."""
    found = []
    for number, line in enumerate(_LINE_END.split(text), 1):
        if (odd := _ODD.search(line)) and not ((prose := _PROSE.search(line)) and prose.start() <= odd.start()):
            found.append(Lookalike(number, odd.start() + 1, odd[0]))
            if len(found) == _MOST:
                break
    return found
