"""A consumer on plain aiokafka: it prints the verdicts so far, each once, and says which records are not the gate's.

python examples/kafka/consumer.py CREDENTIALS
"""

import asyncio
import sys

from wire import Deployment


async def main(credentials):
    deployment = Deployment(credentials)
    consumer, end = await deployment.verdicts(from_start=True)
    expected, offset = 0, 0
    try:
        while offset < end:
            message = await consumer.getone()
            offset, verdict = message.offset + 1, deployment.unseal(message)
            if verdict is None:
                print(f"offset {message.offset}: not sealed by the gate")
            elif verdict["sequence"] >= expected:  # a repeat is identical, and is dropped by its number
                expected = verdict["sequence"] + 1
                if verdict["scope"] == deployment.scope:
                    what = "GRANT" if verdict["kind"] == "grant" else f"{verdict['decision']} {verdict['state']}"
                    print(verdict["sequence"], what, ascii(verdict["call"]))
    finally:
        await consumer.stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
