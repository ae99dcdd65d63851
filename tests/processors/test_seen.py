"""The gate's memory of recent ids answers as a set does, packed or not."""

import random

from msgspec import msgpack

from callgate.processors.gate.seen import CompactSet, note


def test_marks_answer_as_a_set_does_and_come_back_from_a_snapshot():
    draw = random.Random(1)
    numbers = [0, 2**64 - 1, *(draw.getrandbits(60) for _ in range(8000))]
    marks, plain = CompactSet(), set()
    for step in range(20_000):
        number = draw.choice(numbers)
        assert marks.has(number) == (number in plain)
        if step % 50:
            note({0: marks}, 0, number)
            plain.add(number)
        else:
            marks.discard(number)
            plain.discard(number)
            marks.compact()
    restored = msgpack.decode(msgpack.encode(marks), type=CompactSet)
    assert {number for number in numbers if restored.has(number)} == plain
    assert len(restored.loose) < len(plain) / 5


def test_a_second_is_packed_once_its_backlog_slows_down():
    marks, loose = CompactSet(), []
    for first, last in [(0, 1000), (1000, 3000), (3000, 3001), (3001, 3002)]:
        marks.loose.update(range(first, last))
        marks.compact()
        loose.append(len(marks.loose))
    assert loose == [1000, 3000, 0, 1]
    assert all(map(marks.has, range(3002)))
