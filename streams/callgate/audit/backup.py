"""Backs up and restores an embedded deployment. A backup is a folder with the layout of the state directory."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatch
from pathlib import Path

from msgspec import Struct

from callgate.client.connection import open_log
from callgate.client.credentials import SQLITE, Credentials, read_credentials, write_secret
from callgate.client.state_directory import DATABASE, StateDirectory
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.follower import Follower
from callgate.ledger.publisher import latest
from callgate.log.sqlite import locks
from callgate.log.sqlite.files import SIDE_FILES, open_private
from callgate.log.sqlite.log import RESTORING, SqliteLog
from callgate.processors.gate.verdicts import GATE
from callgate.proof.outputs import VERDICTS
from callgate.proof.trust import PartitionRef

_INDEXES = "index-*.db*"
# The log is copied through SQLite. The other databases are caches, and the rest is unfinished.
_NOT_COPIED = (f"{DATABASE}*", _INDEXES, "notices.db*", ".draft*")


class Contents(Struct):
    deployment: str
    entries: int
    time: int  # of the last entry, or 0 if there is none
    has_root_key: bool


def back_up(directory: StateDirectory, target: Path) -> Contents:
    """Agents may run meanwhile. The backup gets its name only once it is whole and has been checked."""
    _need_embedded(directory)
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise UsageError(f"{target} already exists: name a new folder")
    target = target.resolve()
    if target.is_relative_to(directory.path.resolve()):
        raise UsageError(f"{target} is inside the state folder, and would be lost with it: name a folder elsewhere")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".draft-{target.name}-"))
    try:
        # A key is on record before its file is written. So the log comes last, and knows every key that was copied.
        _copy_files(directory.path, partial)
        log = open_log(directory.credentials())
        assert isinstance(log, SqliteLog)
        try:
            log.copy_to(partial / DATABASE)
        finally:
            log.run(log.close())
        contents = _check(partial, directory.path)
        _sync_folders(partial)
        with suppress(FileNotFoundError):
            target.rmdir()
        partial.rename(target)
        _sync(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return contents


def restore(source: Path, directory: StateDirectory, replace: bool = False) -> Contents:
    """It refuses while any process has the log open. After a crash nothing opens the log until this is run again."""
    backup, log = StateDirectory(source), directory.path / DATABASE
    staging = Path(f"{log}{RESTORING}")
    if backup.exists():
        _need_embedded(backup)
    if not (backup.exists() and (backup.path / DATABASE).is_file()):
        raise UsageError(f"{source} is not a backup: name a folder that `callgate backup` made")
    if backup.path.resolve() == directory.path.resolve():
        raise UsageError(f"{source} is the state folder itself: name a backup of it")
    if _credentials_in(directory):
        _need_embedded(directory)
    is_resumed = staging.exists()
    if not (replace or is_resumed) and (log.exists() or _is_of_another_deployment(directory, backup)):
        raise UsageError(
            f"{directory.path} already holds a deployment, and whatever the backup lacks would be lost. "
            "Add --replace to discard it (`callgate backup` can save it first), or set CALLGATE_DIR to another folder"
        )
    directory.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        is_unused = not log.exists() or locks.bar_connections(held.enter_context(open_private(log)))
        if not (is_unused and locks.try_lock(held.enter_context(open_private(f"{log}-lock", os.O_CREAT)))):
            raise UsageError(f"{log} is in use: stop every agent, proxy and server that has it open, and try again")
        # From here on the staging folder keeps new processes out, and it is removed only when all is in place.
        staging.mkdir(mode=0o700, exist_ok=True)
        _sync(directory.path)
        try:
            contents = _stage(backup.path, staging / "new")
        except BaseException:
            shutil.rmtree(staging / "new" if is_resumed else staging, ignore_errors=True)
            raise
        if sys.platform == "win32":
            held.close()  # an open file cannot be deleted there
        _install(StateDirectory(staging / "new"), directory)
        shutil.rmtree(staging)
        _sync(directory.path)
    return contents


def _need_embedded(directory: StateDirectory) -> None:
    if not (address := directory.credentials().address).startswith(SQLITE):
        raise UsageError(
            f"the log of {directory.path} is on Kafka ({address}), and this command is for an embedded log. "
            "Back up and restore the topics with something that keeps their offsets, such as snapshots of the "
            "brokers' disks, and keep a copy of the folder for its keys: "
            'see "Backup and restore" in docs/operations.md'
        )


def _credentials_in(directory: StateDirectory) -> Credentials | None:
    """None if they are missing or cannot be read, which is a reason to restore."""
    try:
        return directory.credentials()
    except UsageError:
        return None


def _is_of_another_deployment(directory: StateDirectory, backup: StateDirectory) -> bool:
    present = _credentials_in(directory)
    return present is not None and present.genesis != backup.credentials().genesis


def _stage(source: Path, folder: Path) -> Contents:
    """The backup itself is only read, so it may be on a disk that cannot be written."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    _copy_files(source, folder)
    # A copy that was made by hand may have a WAL, which closing the staged log moves into it.
    for name in (DATABASE, f"{DATABASE}-wal"):
        if (source / name).exists():
            with (source / name).open("rb") as original, open_private(folder / name, os.O_CREAT) as copy:
                with open(copy.fileno(), "wb", closefd=False) as buffered:
                    shutil.copyfileobj(original, buffered)
                os.fsync(copy.fileno())
    return _check(folder, source)


def _install(staged: StateDirectory, directory: StateDirectory) -> None:
    """The log goes first and comes last, so that it is never beside another log's WAL, index or keys."""
    stale = [directory.path / f"{DATABASE}{suffix}" for suffix in ("", *SIDE_FILES)]
    # A key file that the restored ledger has not heard of would be refused for ever. Without it, a new one is made.
    stale += [*directory.path.glob(_INDEXES), *directory.path.glob("keys/*/*.json")]
    if _is_of_another_deployment(directory, staged):
        stale.append(directory.root_key)
    for path in stale:
        path.unlink(missing_ok=True)
    _sync(directory.path)
    for name in (*_files_in(staged.path), Path(DATABASE)):
        _make_folders(directory.path, name)
        (staged.path / name).replace(directory.path / name)
    _sync_folders(directory.path)


def _check(folder: Path, origin: Path) -> Contents:
    """Check that a gate could start from `folder`, which is a copy of `origin`. The log is left as one file."""
    copy = StateDirectory(folder)
    trust = copy.credentials().trust()
    try:
        if read_credentials(copy.gate).genesis != trust.genesis:
            raise UsageError("its gate's and its admin's credentials are for different deployments")
        log, partition_ref = SqliteLog(folder / DATABASE), PartitionRef(trust, 0)
        try:
            if damage := log.check():
                raise LedgerDamaged(damage)
            follower, verdict = Follower(log, partition_ref, GATE), log.run(latest(log, partition_ref, VERDICTS))
            log.run(follower.start())
            log.run(follower.catch_up_to_promises(verdict[0].sequence + 1 if verdict else 0))
        finally:
            log.run(log.close())
    except (LedgerDamaged, UsageError) as error:
        cause = str(error).replace(str(folder), str(origin))
        raise LedgerDamaged(f"nothing was changed, because {origin} is damaged: {cause}") from None
    (folder / f"{DATABASE}-lock").unlink()
    return Contents(trust.deployment.hex(), follower.reader.head.size, follower.state.time, copy.root_key.exists())


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the relative paths of keys, tokens, pins and the like. A nested deployment, such as a demo, is left out."""
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if not Path(parent, name, "admin.json").exists()]
        for path in (Path(parent, name).relative_to(folder) for name in names):
            if (folder / path).is_file() and not any(fnmatch(path.parts[0], each) for each in _NOT_COPIED):
                yield path


def _raise(error: OSError) -> None:
    raise error


def _copy_files(source: Path, target: Path) -> None:
    for name in _files_in(source):
        _make_folders(target, name)
        with suppress(FileNotFoundError):  # a running agent may have just removed it
            write_secret(target / name, (source / name).read_bytes(), overwrite=True)


def _make_folders(root: Path, name: Path) -> None:
    """Create the file's parent folders, all private. `mkdir(parents=True)` would make only the last one private."""
    for parent in reversed(name.parents):
        (root / parent).mkdir(mode=0o700, exist_ok=True)


def _sync_folders(root: Path) -> None:
    for folder, _, _ in os.walk(root):
        _sync(Path(folder))


def _sync(folder: Path) -> None:
    """Make the names in a folder durable."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
