"""The reasons that we work out for refused JSON are those that the parser gives in its own messages."""

import random
from functools import partial

import jiter
import pytest

from callgate.records.broken_json import is_cut_off, is_too_deep
from callgate.records.payload import well_formed

DOCUMENTS = [
    r'{"a": [true, false, null, -1.5e+10, 0, "x\n\u00e9\ud83d\ude00é]"], "": {"b" : {}, "c": [ ]}}'.encode(),
    rb'[{"n": NaN, "i": -Infinity}, "\\", "\udcc3\udca9", 1E3]',
    *(b"[" * depth + b'{"k\\t" : [1, {}], "k": 2}' + b"]" * depth for depth in (198, 199, 200, 201)),
    b'{"a":1,"a":' + b'{"b":' * 201 + b"[]" + b"}" * 202,
    b"[" * 200 + b'[ ],{ },1,["x"]' + b"]" * 200,
]
PIECES = [b"", *(bytes([each]) for each in b'[]{}",:\\u0-.e tn\n\x01\xff'), b"\\u", b"tru"]


def texts():
    pick = random.Random(1)
    for document in DOCUMENTS:
        yield from (document[:end] for end in range(1, len(document) + 1))
        for _ in range(500):
            at = pick.randrange(1, len(document)) if pick.random() < 0.5 else len(document) // 2 + pick.randint(-20, 20)
            changed = document[:at] + pick.choice(PIECES) + document[at + pick.randint(0, 1) :]
            yield from (changed, changed[: at + pick.randint(1, 5)])


@pytest.mark.parametrize(
    ("explains", "parse", "message"),
    [
        (is_too_deep, partial(jiter.from_json, allow_inf_nan=False, catch_duplicate_keys=True), "recursion limit"),
        (is_cut_off, jiter.from_json, "EOF while parsing"),
    ],
)
def test_the_reason_is_the_parsers_own(explains, parse, message):
    answers = set()
    for raw in map(well_formed, texts()):
        if explains is is_cut_off:  # it is only given text that was encoded from a string
            raw = raw.decode(errors="ignore").encode()
        try:
            parse(raw)
        except ValueError as error:
            answer = explains(raw, parse)
            assert answer == (message in str(error)), (raw, str(error))
            answers.add(answer)
    assert answers == {True, False}
