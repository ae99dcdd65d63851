"""A worker's life: check what it was given, serve until told to stop, and outlast a broker that goes away."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Collection

from callgate.errors import CallgateError, LogUnavailable, UsageError
from callgate.ledger.reader import LedgerReader
from callgate.log.kafka.acls import ROLES
from callgate.log.kafka.log import KafkaLog
from callgate.proof.seals import BadSeal, Signer
from callgate.proof.trust import PartitionRef, Trust
from callgate.worker.app import WorkerApp
from callgate.worker.metrics import WorkerMetrics

_STOP_SECONDS = 5

logger = logging.getLogger("callgate.worker")


def tune_collector() -> None:
    """Make garbage collections rare: a batch makes many objects and no cycles, and the state to walk can be large."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


async def work(
    log: KafkaLog, trust: Trust, signer: Signer, roles: Collection[str], metrics_at: tuple[str, int] | None = None
) -> None:
    """Serve these roles until SIGTERM or SIGINT. A fault that starting again cannot mend is raised."""
    loop = asyncio.get_running_loop()
    serving = asyncio.create_task(_serve(log, trust, signer, roles, metrics_at))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: serving.cancelling() or serving.cancel())
    with contextlib.suppress(asyncio.CancelledError):
        await serving
    logger.info("stopped")


async def _serve(
    log: KafkaLog, trust: Trust, signer: Signer, roles: Collection[str], metrics_at: tuple[str, int] | None
) -> None:
    metrics = WorkerMetrics(log)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(log.close)
        await _check(log, trust, signer, roles)
        if metrics_at:
            await stack.enter_async_context(metrics.served(*metrics_at))
        while True:
            metrics.app = app = WorkerApp(log, trust, signer, roles, metrics.stats)
            fault = await _run(app, f"ready: {', '.join(roles)} for {log.prefix} at {log.broker.address}")
            if isinstance(fault, CallgateError) and not isinstance(fault, LogUnavailable):
                raise fault
            logger.warning("starting again after %r", fault)
            await asyncio.sleep(1)


async def _check(log: KafkaLog, trust: Trust, signer: Signer, roles: Collection[str]) -> None:
    """Check the credentials, the topics and the ledger's genesis record.

    This comes before any consumer starts, as aiokafka would create a missing topic, and retry a refused sign-in for
    ever.
    """
    try:
        trust.from_gate("block", b"", signer.seal("block", [b""])[0])
    except BadSeal:
        raise UsageError("a worker needs a gate's credentials, such as the state folder's gate.json") from None
    for topic in sorted({topic for role in roles for topic in ROLES[role].read}):
        await log.end(topic, 0)
    await LedgerReader(log, PartitionRef(trust, 0)).check_beginning()


async def _run(app: WorkerApp, ready: str) -> BaseException:
    """Run an app until it fails, and return the fault. The message `ready` is logged once every partition is served."""
    starting = asyncio.create_task(app.start())
    try:
        while not app.fault.done():
            await asyncio.wait([app.fault], timeout=0.02 if ready else 0.5)
            if ready and app.is_serving:
                logger.info(ready)
                ready = ""
            if crash := app.crash_reason or (starting.done() and starting.exception()):
                app.halt(crash)
        return app.fault.result()
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.stop(), _STOP_SECONDS)
        starting.cancel()
