"""One event loop on a daemon thread, shared by all blocking callers in the process."""

import asyncio
import atexit
import os
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_thread: threading.Thread | None = None


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the shared loop. Cancelling the future cancels it."""
    return asyncio.run_coroutine_threadsafe(work, _loop or _start())


def call(callback: Callable[[], None]) -> None:
    """Have the shared loop call a function soon."""
    (_loop or _start()).call_soon_threadsafe(callback)


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the shared loop and wait for it."""
    if threading.current_thread() is _thread:
        work.close()
        raise RuntimeError("a blocking call on the background loop would wait for itself; await it instead")
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()  # an interrupted caller leaves nothing running


def _start() -> asyncio.AbstractEventLoop:
    global _loop, _thread
    with _lock:
        if _loop is None:
            # A forked child shares its parent's epoll set, and would take the parent's sockets out of it on exit.
            loop = asyncio.SelectorEventLoop(getattr(selectors, "PollSelector", selectors.SelectSelector)())
            _thread = threading.Thread(target=loop.run_forever, name="callgate", daemon=True)
            _thread.start()
            _loop = loop
        return _loop


@atexit.register
def _silence_errors() -> None:
    # Long polls that are still open when the process ends are no fault.
    if _loop is not None:
        _loop.set_exception_handler(lambda loop, context: None)


def _reset_in_child() -> None:
    global _lock, _loop, _thread
    _silence_errors()
    _lock, _loop, _thread = threading.Lock(), None, None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_in_child)
