"""The bounds in bytes that both logs keep."""

from callgate.errors import UsageError
from callgate.log.protocol import MAX_RECORD, Message

# A read stops, and a batch is closed, once it holds this much. A larger record travels alone.
BATCH_BYTES = 1024 * 1024


def check_size(message: Message) -> None:
    key, value, seal = message
    if (size := len(key) + len(value) + len(seal)) > MAX_RECORD:
        raise UsageError(f"a record of {size} bytes is over the log's limit of {MAX_RECORD}; send less at once")
