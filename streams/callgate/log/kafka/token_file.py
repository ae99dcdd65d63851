"""An OAuth token in a file, which another process may renew."""

import asyncio
from pathlib import Path

from aiokafka.abc import AbstractTokenProvider

from callgate.errors import UsageError


class TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    """An OAuth token that is read from its file for each new connection. `setting` is where the path was given."""

    def __init__(self, path: Path, setting: str) -> None:
        self._path, self._setting = path, setting

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._path.read_text, "utf-8-sig")).strip()
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read a token from {self._path}: {error}; check {self._setting}") from error
