"""Examines a deployment for faults that would lose evidence or grants."""

import os
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from callgate.clock import wall_clock
from callgate.errors import LedgerDamaged, UsageError
from callgate.ledger.follower import Follower
from callgate.ledger.publisher import latest
from callgate.ledger.reader import RESTORE
from callgate.log.kafka.diagnose import Diagnosis, diagnose
from callgate.log.kafka.log import KafkaLog
from callgate.log.protocol import Log
from callgate.log.sqlite.log import SqliteLog
from callgate.processors.gate.verdicts import GATE
from callgate.proof.outputs import VERDICTS
from callgate.proof.trust import PartitionRef, Trust
from callgate.records.times import SECOND
from callgate.worker.gate_service import MAX_SKEW

_ROOM = 100 * 1024 * 1024
_SET_CLOCK = "run NTP or chrony on every broker, worker and agent"


async def examine(
    log: Log, trust: Trust, secrets: Iterable[Path], root: Path
) -> tuple[list[Diagnosis], list[Diagnosis]]:
    """Return the findings, and then the advice, which is about things that are only unwise or were not checked."""
    findings: list[Diagnosis] = []
    advice: list[Diagnosis] = []
    if isinstance(log, KafkaLog):
        findings += await diagnose(log.broker, log.prefix, trust.partitions)
        if not any(finding.setting == "topic" for finding in findings):
            try:
                findings += await _broker_clock(log)
            except UsageError:
                advice.append(Diagnosis("this machine", "clock", "was not checked", "sign in to Kafka as an admin"))
            findings += await _ledger(log, trust)
    elif isinstance(log, SqliteLog):
        findings += [*_file(log), *await _ledger(log, trust)]
        secrets = [*secrets, log.path]
    return [*findings, *_modes(secrets)], [*advice, *_online(root)]


async def _broker_clock(log: KafkaLog) -> list[Diagnosis]:
    """A broker tells its time only in answer to a write, so this deletes a key that never existed."""
    before = wall_clock()
    time = (await log.append("keys", 0, [(b"/doctor/clock", b"", b"")])).time
    if time is None or (skew := max(before - time, time - wall_clock())) <= MAX_SKEW:
        return []
    problem = f"is {skew / SECOND:.0f} s from the broker's, so a gate here would not decide and events may be stale"
    return [Diagnosis("this machine", "clock", problem, _SET_CLOCK)]


async def _ledger(log: Log, trust: Trust) -> list[Diagnosis]:
    """Report the faults for which a starting gate would halt or refuse every call."""
    findings = []
    for partition in range(trust.partitions):
        partition_ref, subject = PartitionRef(trust, partition), f"partition {partition}"
        follower = Follower(log, partition_ref, GATE)
        try:
            verdict = await latest(log, partition_ref, VERDICTS)
            await follower.start()
            await follower.catch_up_to_promises(verdict[0].sequence + 1 if verdict else 0)
        except LedgerDamaged as error:
            findings.append(Diagnosis(subject, "ledger", f"is damaged: {error}".removesuffix(f". {RESTORE}"), RESTORE))
            continue
        if (ahead := follower.state.time - wall_clock()) > MAX_SKEW:
            problem = f"is {ahead / SECOND:.0f} s ahead of this machine's clock, and deadlines wait until they meet"
            findings.append(Diagnosis(subject, "ledger time", problem, _SET_CLOCK))
        for name, scope in follower.state.scopes.items():
            if scope.policies and scope.loaded is None:
                problem = f"of {name or 'the deployment'} cannot be read or loaded, so every call under it is refused"
                findings.append(Diagnosis(subject, "the policy", problem, "callgate policy apply FILE"))
    return findings


def _file(log: SqliteLog) -> Iterator[Diagnosis]:
    if damage := log.check():
        yield Diagnosis(str(log.path), "the file", f"is damaged ({damage})", "restore it from a backup")
    if (free := shutil.disk_usage(log.path).free) < _ROOM:
        yield Diagnosis(
            str(log.path), "free space", f"is {free >> 20} MiB, and no call runs on a full disk", "make room"
        )


def _modes(paths: Iterable[Path]) -> Iterator[Diagnosis]:
    if sys.platform == "win32":
        return
    for path in dict.fromkeys(path.absolute() for path in paths if path.exists()):
        status = path.stat()
        # A mounted secret belongs to another user and is read through its group.
        if status.st_mode & (0o077 if status.st_uid == os.geteuid() else 0o027):
            problem = f"is {stat.S_IMODE(status.st_mode):03o}, so other users can reach its keys"
            yield Diagnosis(str(path), "mode", problem, f"chmod 600 {shlex.quote(str(path))}")


def _online(root: Path) -> Iterator[Diagnosis]:
    if root.exists():
        problem = "is on this machine, and whoever reads it can certify a gate or an admin for good"
        yield Diagnosis(str(root), "the root key", problem, "move it offline; only `keys certify` needs it")
