"""The state directory, which holds a deployment's keys and, embedded, its log."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from callgate.client.credentials import SQLITE, Credentials, read_credentials, write_secret
from callgate.clock import wall_clock
from callgate.errors import LedgerDamaged, UsageError
from callgate.log.protocol import Log
from callgate.log.sqlite.log import SqliteLog
from callgate.proof.keys import SecretKey
from callgate.proof.seals import Signer
from callgate.proof.trust import Trust
from callgate.records.codec import encode
from callgate.records.ledger import Genesis, Role

DATABASE = "log.db"


class StateDirectory:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("CALLGATE_DIR") or ".callgate").expanduser().absolute()
        self.admin = self.path / "admin.json"
        self.gate = self.path / "gate.json"
        self.root_key = self.path / "root.key"
        self.root_public = self.path / "root.pub"
        # The admin's file gets its name last, so a directory that has it is whole.
        self._pending = self.path / "admin.pending"

    def exists(self) -> bool:
        return self.admin.exists()

    def credentials(self) -> Credentials:
        if not self.exists():
            raise UsageError(f"there is no deployment in {self.path}: run `callgate init`, or set CALLGATE_DIR")
        return read_credentials(self.admin)

    def key_file(self, scope: str, principal: str) -> Path:
        return self.path / "keys" / (quote(scope, safe="") or "_") / f"{quote(principal, safe='')}.json"

    def create_embedded(self) -> None:
        """Create an embedded deployment. This is safe when several processes start at once, and after a crash."""
        self._make_directory()
        log = SqliteLog(self.path / DATABASE)
        try:
            with log.transaction():
                if not log.run(log.end("ledger", 0)):
                    if self.exists():
                        raise LedgerDamaged(f"{log.path} is empty, but {self.path} has keys: restore it from a backup")
                    self._write_genesis(log, 1, SQLITE + DATABASE, "")
        finally:
            log.run(log.close())
        with suppress(FileNotFoundError):
            self._pending.rename(self.admin)

    def create_on_kafka(self, address: str, prefix: str, partitions: int, replicas: int | None = None) -> None:
        from callgate.log.kafka.broker import Broker
        from callgate.log.kafka.log import KafkaLog
        from callgate.log.kafka.topics import create_topics

        if self.exists():
            raise UsageError(f"{self.path} already holds a deployment: set CALLGATE_DIR to another folder")
        self._make_directory()
        log = KafkaLog(Broker(address=address), prefix)
        try:
            log.run(create_topics(log.broker, prefix, partitions, replicas))
            self._write_genesis(log, partitions, address, prefix)
        finally:
            log.run(log.close())
        self._pending.rename(self.admin)

    def _make_directory(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_secret(self.path / ".gitignore", b"*\n")
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}; set CALLGATE_DIR") from None

    def _write_genesis(self, log: Log, partitions: int, address: str, prefix: str) -> None:
        root = SecretKey()
        trust = Trust(encode(Genesis(root.public, partitions, wall_clock(), os.urandom(16))))
        write_secret(self.root_key, root.to_text().encode() + b"\n", overwrite=True)
        write_secret(self.root_public, root.public.hex().encode() + b"\n", overwrite=True)
        write_secret(self.gate, certify(trust, root, "gate", "gate", "", address, prefix).text(), overwrite=True)
        write_secret(self._pending, certify(trust, root, "admin", "admin", "", address, prefix).text(), overwrite=True)
        genesis = (b"", trust.genesis, Signer(root).seal("genesis", [trust.genesis])[0])
        for partition in range(partitions):
            if log.run(log.append("ledger", partition, [genesis])).offset:
                raise UsageError("something else has written to the new ledger: choose another topic prefix")


def certify(trust: Trust, root: SecretKey, role: Role, name: str, scope: str, address: str, prefix: str) -> Credentials:
    """New credentials for a gate or an admin."""
    if root.public != trust.root:
        raise UsageError("this is not the deployment's root key")
    signer = trust.certify(root, role, name, scope)
    return Credentials(
        principal=name,
        scope=scope,
        key=signer.secret.to_text(),
        certificate=signer.certificate,
        genesis=trust.genesis,
        address=address,
        prefix=prefix,
    )
