"""What both logs promise."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate.errors import UsageError
from callgate.log.protocol import BATCH_BYTES, TOPICS, Record, scan
from callgate.records.ledger import MAX_RECORD


def numbered(count, size=0):
    return [(b"k%d" % n, b"v%d" % n + bytes(size), b"s%d" % n) for n in range(count)]


@pytest.mark.parametrize("topic", TOPICS)
def test_records_come_back_in_order_from_any_offset(log, topic):
    start, messages = log.run(log.end(topic, 1)), numbered(5)
    assert log.run(log.append(topic, 1, messages[:2])).offset == start + 1
    assert log.run(log.append(topic, 1, messages[2:])).offset == start + 4
    assert log.run(log.end(topic, 1)) == start + 5
    for skip in range(6):
        expected = [Record(start + n, *messages[n]) for n in range(skip, 5)]
        assert log.run(log.read(topic, 1, start + skip)) == expected


def test_partitions_and_topics_are_apart(log):
    others = [("events", 1), ("verdicts", 0)]
    before = [log.run(log.end(*other)) for other in others]
    log.run(log.append("events", 0, numbered(3)))
    assert [log.run(log.end(*other)) for other in others] == before


@pytest.mark.parametrize("topic", ["events", "keys"])
def test_empty_parts_read_as_empty(log, topic):
    offset = log.run(log.append(topic, 0, [(b"", b"", b"")])).offset
    assert log.run(log.read(topic, 0, offset)) == [(offset, b"", b"", b"")]


def test_appending_nothing_changes_nothing(log):
    last = log.run(log.append("events", 0, numbered(1))).offset
    assert log.run(log.append("events", 0, [])).offset == last


def test_a_position_beyond_the_end_is_not_moved(log):
    last = log.run(log.append("events", 0, numbered(2))).offset
    assert log.run(log.read("events", 0, last + 50)) == []
    assert log.run(log.read("events", 0, last + 50, wait=0.05)) == []


def test_a_read_waits_out_its_time_or_wakes_for_a_record(log):
    end, began = log.run(log.end("verdicts", 0)), time.monotonic()
    assert log.run(log.read("verdicts", 0, end, wait=0.1)) == []
    assert time.monotonic() - began >= 0.1
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(log.run, log.read("verdicts", 0, end, wait=60))
        time.sleep(0.05)
        log.run(log.append("verdicts", 0, [(b"k", b"v", b"s")]))
        assert waiting.result(30) == [(end, b"k", b"v", b"s")]


def test_a_big_append_keeps_its_order_and_is_read_in_bounded_pieces(log):
    start, messages = log.run(log.end("ledger", 0)), numbered(10_000, 400)
    assert log.run(log.append("ledger", 0, messages)).offset == start + len(messages) - 1
    assert sum(len(record.value) for record in log.run(log.read("ledger", 0, start))) <= BATCH_BYTES
    assert [record[1:] for record in scan(log, "ledger", 0, start)] == messages


def test_the_largest_record_fits_and_a_larger_one_is_refused(log):
    value = os.urandom(MAX_RECORD - 2)
    start = log.run(log.end("calls", 0))
    log.run(log.append("calls", 0, [(b"a", b"b", b"c"), (b"k", value, b"s")]))
    with pytest.raises(UsageError, match="over the log's limit"):
        log.run(log.append("calls", 0, [(b"kk", value, b"s")]))
    log.run(log.append("calls", 0, [(b"a", b"d", b"c")]))
    assert [record.value for record in scan(log, "calls", 0, start)] == [b"b", value, b"d"]


def test_each_of_many_threads_is_told_its_own_offset(log):
    start, messages = log.run(log.end("events", 0)), numbered(100)
    with ThreadPoolExecutor(8) as pool:
        offsets = list(pool.map(lambda message: log.run(log.append("events", 0, [message])).offset, messages))
    assert {r.offset: r[1:] for r in scan(log, "events", 0, start)} == dict(zip(offsets, messages, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parent_and_child_both_go_on_after_a_fork(log):
    start = log.run(log.append("events", 0, numbered(1))).offset + 1
    child, status = os.fork(), 1
    try:
        for _ in range(20):
            log.run(log.append("events", 0, [(b"parent" if child else b"child", b"v", b"")]))
        log.run(log.close())
        status = 0
    finally:
        if not child:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert sorted(record.key for record in scan(log, "events", 0, start)) == [b"child"] * 20 + [b"parent"] * 20
