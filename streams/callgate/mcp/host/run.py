"""The one run that the proxies and hooks of a client share, found through small files in the state directory."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from callgate.client.credentials import write_secret
from callgate.client.modes import BLOCKING
from callgate.client.run import Run
from callgate.errors import NotPermitted, UsageError
from callgate.log.protocol import run_now
from callgate.mcp.host import process
from callgate.mcp.host.setup import Setup

_TRUSTED_FOR = 30.0
_DAY = 86400.0
_FORGET_AFTER = 90 * _DAY


class ClientRun:
    """A run whose id the user gave. It starts with its first call, and the user ends it."""

    def __init__(self, setup: Setup, principal: str, id: str, purpose: str = "") -> None:
        self.setup, self.principal, self._id, self._purpose = setup, principal, id, purpose
        self._run: Run | None = None

    def ready(self) -> Run | None:
        """Return the run if it can be used without asking the gate. Otherwise the caller must `join` it."""
        return self._run

    def join(self) -> Run:
        self._run = self._open(self._id)
        return self._run

    def known(self) -> Run:
        """Return a handle to the run, without starting or rejoining it."""
        return self.setup.gate.run(self.principal, id=self._id)

    def end(self) -> bool:
        """End the run. Returns False if it stays open for its held calls."""
        return self.known().end()

    def _open(self, id: str) -> Run:
        run = self.setup.gate.run(self.principal, id=id, purpose=self._purpose, keep_open=True)
        run_now(run.open(BLOCKING))
        return run


class SharedRun(ClientRun):
    """A run whose id is stored in one file for each of `keys`.

    The first of those files that exists names the run, and joining writes its id to all of them.
    """

    def __init__(self, setup: Setup, principal: str, keys: Sequence[str], purpose: str = "") -> None:
        super().__init__(setup, principal, "", purpose)
        self._records = [record_of(setup.folder, setup.gate.scope, key) for key in keys]

    def ready(self) -> Run | None:
        record, id, unused = self._read()
        if id != self._id or unused > _TRUSTED_FOR or self._run is None:
            return None
        os.utime(record)
        return self._run

    def join(self) -> Run:
        if not self._read()[1] and write_secret(self._records[-1], f"client-{os.urandom(12).hex()}".encode()):
            self._created(self._records[-1])
        _, id, unused = self._read()
        try:
            run = self._open(id)
        except NotPermitted:
            # Only idleness gives a client a new run: one that was revoked must not come back by itself.
            if unused < self._idle():
                raise
            run = self._open(f"client-{sha256(id.encode()).hexdigest()[:24]}")  # the same in every process
        for record in self._records:
            if _content(record) == run.id:
                os.utime(record)
            else:
                write_secret(record, run.id.encode(), overwrite=True)
        self._run, self._id = run, run.id
        return run

    def known(self) -> Run:
        return self.setup.gate.run(self.principal, id=self._read()[1])

    def end(self) -> bool:
        """End the run and delete its files, so that the next call starts a new run."""
        if self._read()[1] and not super().end():
            return False
        self.forget()
        return True

    def forget(self) -> None:
        for record in self._records:
            record.unlink(missing_ok=True)

    def _read(self) -> tuple[Path, str, float]:
        """Return the first file that names a run, that run's id, and the seconds since it was last used."""
        for record in self._records:
            if id := _content(record):
                return record, id, time.time() - record.stat().st_mtime
        return self._records[-1], "", 0

    def _idle(self) -> float:
        try:
            return self.setup.policy().idle / 1e6
        except UsageError:
            return _DAY

    def _created(self, record: Path) -> None:
        for other in record.parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - other.stat().st_mtime > _FORGET_AFTER:
                    other.unlink()


class ProcessRun(SharedRun):
    """The run of the program that started this one. It ends when that program does."""

    def __init__(self, setup: Setup, principal: str, purpose: str = "") -> None:
        self._client = process.client()
        super().__init__(setup, principal, [process.identity(self._client)], purpose)

    def _created(self, record: Path) -> None:
        super()._created(record)
        setup = self.setup
        process.end_run_after(self._client, record, self.principal, setup.gate.scope, setup.credentials)


def record_of(folder: Path, scope: str, key: str) -> Path:
    """Return the file that stores the run's id for a key. A key is a kind, a hyphen and any text."""
    digest = sha256(f"{scope} {key}".encode()).hexdigest()[:32]
    return folder / "clients" / f"{key.partition('-')[0]}-{digest}"


def _content(record: Path) -> str:
    try:
        return record.read_bytes().decode()
    except FileNotFoundError:
        return ""
