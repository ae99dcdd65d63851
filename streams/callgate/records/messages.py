"""Messages as the ledger holds them: an id and parameters, which are put into words only when they are shown.

Whatever is hashed must come out the same in every later version, and words do not. So code says
`message("path/too-long", 4096)`, and `messages.toml` has the sentence. A parameter is a value from the call or the
policy, or another message. It is never prose, and never a library's error text.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any

from msgspec import DecodeError, Struct, json, toml


class Message(Struct, frozen=True, omit_defaults=True):
    id: str
    parameters: "tuple[Parameter, ...]" = ()

    def __str__(self) -> str:
        try:
            return _FORMATTER.format(wording()[self.id], *self.parameters)
        except (LookupError, ValueError):  # a later version wrote it
            return " ".join(map(str, (self.id, *self.parameters)))

    def encoded(self) -> str:
        return json.encode(self).decode()


Parameter = str | int | Message | Sequence[str | Message]


class MessageError(Exception):
    """An error whose message may go into the ledger."""

    def __init__(self, id: str, *parameters: Parameter) -> None:
        super().__init__(id, *parameters)
        self.message = Message(id, parameters)

    def __str__(self) -> str:
        return str(self.message)


def message(id: str, *parameters: Parameter) -> Message:
    return Message(id, parameters)


def in_words(encoded: str) -> str:
    """Give the words for a stored message. One that cannot be read is shown as it is."""
    try:
        return str(json.decode(encoded, type=Message))
    except (DecodeError, RecursionError):
        return encoded


@cache
def wording() -> dict[str, str]:
    return toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, str])


class _ListFormatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return (" or " if format_spec == "or" else ", ").join(map(str, value)) if type(value) is list else str(value)


_FORMATTER = _ListFormatter()
