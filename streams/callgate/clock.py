"""The one place where callgate reads the time of day."""

import time


def wall_clock() -> int:
    """Microseconds since the Unix epoch."""
    return time.time_ns() // 1000
