"""Every process of a fault run starts here: the real worker or client, with a clock that its parent can move."""

import asyncio
import contextlib
import json
import mmap
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import callgate
from callgate.client.connection import Connection, open_log
from callgate.client.credentials import SQLITE, read_credentials
from callgate.errors import CallError, LogUnavailable
from callgate.ledger import pipelined_writer
from callgate.log.kafka.log import KafkaLog
from callgate.log.sqlite.database import Database
from callgate.proof.trust import PartitionRef
from callgate.worker.gate_service import GateService
from tests.faults.outsiders import search
from tests.faults.sabotage import SAFEGUARDS
from tests.faults.workload import TIMEOUT, Journal, call_and_fork, call_behind_a_full_pool, play

# The dials: seconds to add to this process's time of day, and to every clock with the broker's; where in its next
# commit to die; whether to read the state folder, to fork while it holds grants, and to call tools behind a full pool.
CLOCK, EVERY_CLOCK, DEATH, SEARCH, FORK, STARVE = DIALS = range(6)
BEFORE, DURING, AFTER = 1, 2, 3


def dials_in(path):
    """The numbers that parent and child share."""
    with open(path, "a+b") as file:
        file.truncate(8 * len(DIALS))
        return memoryview(mmap.mmap(file.fileno(), 8 * len(DIALS))).cast("q")


def _bend_clock(dials):
    true = time.time_ns
    time.time_ns = lambda: true() + (dials[CLOCK] + dials[EVERY_CLOCK]) * 10**9
    time.time = lambda: time.time_ns() / 1e9
    append = KafkaLog.append

    async def stamped(*arguments):
        ack = await append(*arguments)
        return ack._replace(time=ack.time and ack.time + dials[EVERY_CLOCK] * 10**6)

    KafkaLog.append = stamped


def _arm_commits(dials):
    execute = Database.execute

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def mortal(self, sql, values=()):
        if sql.startswith("INSERT INTO ledger"):
            self.has_block = True
        if sql != "COMMIT" or not vars(self).pop("has_block", False) or not (when := dials[DEATH]):
            return execute(self, sql, values)
        if when == DURING:
            threading.Timer(0.0001, die).start()  # SQLite lets other threads run while it writes
        try:
            if when != BEFORE:
                execute(self, sql, values)
        finally:
            die()

    Database.execute = mortal


def _search_when_told(dials, credentials):
    """From a thread of its own, so that the locks also go in the middle of transactions and reads."""
    folder = Path(read_credentials(Path(credentials)).address.removeprefix(SQLITE)).parent
    while True:
        if dials[SEARCH]:
            search(folder)
        time.sleep(0.02)


def _call_oddly_when_told(dials, credentials, journal):
    gate = callgate.connect(credentials=credentials, timeout=TIMEOUT)
    while True:
        for dial, call in ((FORK, call_and_fork), (STARVE, call_behind_a_full_pool)):
            if dials[dial]:
                with contextlib.suppress(CallError, LogUnavailable):
                    call(gate, journal)
        time.sleep(0.1)


def _tap_verdicts(journal):
    ask = Connection.ask

    async def heard(self, *arguments):
        answer = await ask(self, *arguments)
        said = [answer.event, answer.time, answer.decision, answer.state]
        journal("verdict", partition=answer.partition, sequence=answer.sequence, said=said)
        return answer

    Connection.ask = heard


async def _rival(file):
    """A gate for every partition that belongs to no consumer group, as one does that has not heard of a rebalance."""
    credentials = read_credentials(file)
    log, trust = open_log(credentials), credentials.trust()
    places = (PartitionRef(trust, partition) for partition in range(trust.partitions))
    await asyncio.gather(*(GateService(log, partition_ref, credentials.signer()).run() for partition_ref in places))


def _crash(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def _end_with_parent():
    os.read(0, 1)
    os._exit(1)


def main(name, role, credentials, dials, journal, seed, without):
    threading.excepthook = _crash
    threading.Thread(target=_end_with_parent, daemon=True).start()
    dials, journal = dials_in(dials), Journal(journal, name)
    _bend_clock(dials)
    for safeguard in without:
        SAFEGUARDS[safeguard]()
    if name in ("worker-0", "rival"):
        assert pipelined_writer._BUSY_BYTES
        pipelined_writer._BUSY_BYTES = 0  # this load never makes a block large enough to be left in flight
    if role == "worker":
        from callgate.cli.main import main as command

        sys.argv = ["callgate", "worker", "--credentials", *credentials]
        command()
    elif role == "rival":
        asyncio.run(_rival(Path(credentials[0])))
    else:
        _arm_commits(dials)
        _tap_verdicts(journal)
        threading.Thread(target=_search_when_told, args=(dials, credentials[0]), daemon=True).start()
        if role.endswith("agent"):
            threading.Thread(target=_call_oddly_when_told, args=(dials, credentials[0], journal), daemon=True).start()
        play(role, credentials, journal, seed)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
