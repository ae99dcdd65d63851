"""A thread pool with no thread to spare."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from callgate import CallError


async def behind_a_full_pool(world, work, freeze, pool=None):
    """What `work` gives or raises, when its tool is claimed and then waits for a thread, during which all may freeze.

    Without a `pool` it is the event loop's own that is full.
    """
    loop, free = asyncio.get_running_loop(), threading.Event()
    if pool is None:
        loop.set_default_executor(pool := ThreadPoolExecutor(1))
    submit = pool.submit

    def submit_once_claimed(*job):
        if not free.is_set() and any(each.entry.state == "running" for each in world.decoded_entries()):
            submit(free.wait)
            if freeze:
                world.connect().admin.freeze()
            loop.call_later(0.15, free.set)
        return submit(*job)

    pool.submit = submit_once_claimed
    try:
        return await work
    except CallError as error:
        return error
    finally:
        assert free.is_set(), "the tool never came to the pool"
