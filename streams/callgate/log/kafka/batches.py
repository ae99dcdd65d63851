"""Packing messages into Kafka's record batches, and unpacking the batches of any producer into records."""

import mmap
import struct
import time
from collections.abc import Iterator, Sequence

import cramjam
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from callgate.log.protocol import BATCH_BYTES, Message, Record, check_size
from callgate.records.ledger import MAX_RECORD

SEAL = "seal"
MAX_BATCH = MAX_RECORD + 1024  # with Kafka's framing

FRAME = struct.Struct(">qi")  # a batch's first offset, and its length after these two fields
HEADER_BYTES = 61
# Snappy is absent: its format cannot expand more than 22 times.
EXPANDERS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}


def pack(messages: Sequence[Message], compacted: bool) -> Iterator[tuple[DefaultRecordBatchBuilder, int]]:
    """Yield batches, each with its number of records. The caller sets the producer id and sequence, and builds them."""
    now, done = time.time_ns() // 1_000_000, 0
    empty = None if compacted else b""  # compaction deletes a key only for a null value
    while done < len(messages):
        check_size(messages[done])  # a large record is always the first of its batch
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, 0, BATCH_BYTES)
        add, count = builder.append, 0
        for index in range(done, len(messages)):
            key, value, seal = messages[index]
            if add(count, now, key, value or empty, [(SEAL, seal)] if seal else []) is None:
                break
            count += 1
        done += count
        yield builder, count


def unpack(data: bytes, offset: int) -> tuple[list[Record], int]:
    """The records at or after `offset` in a fetched run of batches, and the offset to fetch next."""
    records: list[Record] = []
    start = size = 0
    while start + FRAME.size <= len(data) and not (records and size >= BATCH_BYTES):
        end = start + FRAME.size + FRAME.unpack_from(data, start)[1]
        if end > len(data):
            break  # the broker cuts the last batch at the size that was asked for
        raw, start = data[start:end], end
        batch = DefaultRecordBatch(raw)
        if not batch.validate_crc():
            raise CorruptRecordException(f"the batch at offset {batch.base_offset} fails its checksum")
        if not batch.is_control_batch:
            size += _unpack_batch(batch, raw, offset, records)
        offset = max(offset, batch.next_offset)
    return records, offset


def _unpack_batch(batch: DefaultRecordBatch, raw: bytes, offset: int, records: list[Record]) -> int:
    """Add a batch's records, and return its expanded size. What cannot be read becomes empty records."""
    new, add, size = tuple.__new__, records.append, len(raw)
    try:
        if expander := EXPANDERS.get(batch.compression_type):
            # aiokafka would expand without limit. Pages that are never written cost nothing.
            with mmap.mmap(-1, MAX_BATCH) as room:
                size = expander.decompress_into(raw[HEADER_BYTES:], room)
        for record in batch:
            if (at := record.offset) >= offset:
                seal = None
                for name, value in record.headers:
                    if name == SEAL:
                        seal = value
                add(new(Record, (at, record.key or b"", record.value or b"", seal or b"")))
    except Exception:  # a batch has one producer, and nothing that it wrote may stop a reader
        first = max(offset, batch.base_offset, records[-1].offset + 1 if records else 0)
        records.extend(Record(at, b"", b"", b"") for at in range(first, batch.next_offset))
        return MAX_BATCH
    return size
