"""An agent on plain aiokafka: it starts a run, publishes an intent, claims it, runs the tool and reports.

python examples/kafka/agent.py CREDENTIALS ORDER
"""

import asyncio
import json
import os
import sys
import time
from hashlib import sha256

from aiokafka import AIOKafkaProducer
from wire import Deployment, encode


def find_order(order):
    return {"id": order, "customer": "ann"}


async def main(credentials, order):
    deployment = Deployment(credentials)
    # Listen before sending, so that no answer can be missed.
    consumer, _ = await deployment.verdicts(from_start=False)
    producer = AIOKafkaProducer(bootstrap_servers=deployment.address, acks="all")
    await producer.start()
    run = f"run-{time.time_ns() // 10**6:012x}{os.urandom(6).hex()}"

    async def ask(kind, payload=b"", **fields):
        salt, event_id = os.urandom(32) if payload else b"", os.urandom(12).hex()
        digest = sha256(salt + payload).digest() if payload else b""
        head = {"deployment": deployment.id, "scope": deployment.scope, "id": event_id, "digest": digest}
        event = encode(kind, {**head, "time": time.time_ns() // 1000, "run": run, **fields})
        await producer.send_and_wait(
            f"{deployment.prefix}.events",
            encode("submission", {"event": event, "salt": salt, "payload": payload}),
            key=deployment.scope.encode(),
            partition=deployment.partition,
            headers=[("seal", deployment.seal(event))],
        )
        async with asyncio.timeout(15):
            async for message in consumer:
                answer = deployment.unseal(message)
                if answer and (answer["event"], answer["signer"]) == (event_id, deployment.key):
                    return answer
        return None

    async def call(tool, args):
        about = {"call": os.urandom(8).hex(), "tool": tool}
        notice = await ask("intent", args, **about, nonce=b"", oversize=0, trace="")
        if notice["decision"] != "ALLOW":
            return "action not permitted"
        # ALLOW on an intent is only a notice. The tool runs on a grant that names our nonce, and only in time.
        nonce, sent = os.urandom(16), time.monotonic()
        report = {"call": about["call"], "nonce": nonce, "elapsed": 0, "cost": "", "oversize": 0}
        try:
            grant = await ask("execution", args, **about, nonce=nonce)
        except TimeoutError:
            grant = {"kind": "none"}
        if grant["kind"] != "grant" or grant["nonce"] != nonce or time.monotonic() - sent > grant["duration"] / 1e6:
            await ask("result", **report, status="not_started")
            return "action not permitted"
        result = json.dumps(find_order(**json.loads(args))).encode()
        verdict = await ask("result", result, **report, status="succeeded")
        if verdict["decision"] != "ALLOW":
            return "the action may have run and must not be repeated"
        for start, end in reversed(list(zip(verdict["mask"][::2], verdict["mask"][1::2], strict=True))):
            result = result[:start] + b"[masked]" + result[end:]
        return result.decode()

    try:
        no_delegation = {"on_behalf_of": "", "parent": "", "delegate": "", "tools": [], "resources": [], "ttl": 0}
        await ask("run-start", purpose="", read_only=False, **no_delegation)
        print(await call("find_order", json.dumps({"order": order}).encode()))
        await ask("run-end")
    finally:
        await producer.stop()
        await consumer.stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
