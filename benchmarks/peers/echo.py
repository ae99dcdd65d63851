"""The least that a gate on Kafka could do, on plain aiokafka: append a batch to a ledger, then answer each record."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition


async def main(address, prefix):
    consumer = AIOKafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest", enable_auto_commit=False)
    producer = AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True, max_batch_size=2**20)
    async with consumer, producer:
        consumer.assign([TopicPartition(f"{prefix}.events", 0)])
        print("ready", flush=True)
        while True:
            for records in (await consumer.getmany(timeout_ms=1000, max_records=500)).values():
                await producer.send_and_wait(f"{prefix}.ledger", b"".join(each.value for each in records), partition=0)
                batch = producer.create_batch()
                for record in records:
                    batch.append(key=None, value=record.value[:300], timestamp=None)
                await (await producer.send_batch(batch, f"{prefix}.verdicts", partition=0))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
