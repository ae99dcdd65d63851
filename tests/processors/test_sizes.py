"""An entry that the log would not take is refused, by a size that is worked out before anything is encoded."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from callgate.authoring.simulation import Simulation
from callgate.policy.rulings import PolicySource
from callgate.processors.gate.decide import MAX_ENTRY, size_of
from callgate.records import events
from callgate.records.codec import encode
from callgate.records.ledger import PayloadFinding, Private
from callgate.records.reasons import CodedReason
from callgate.records.times import SECOND

POLICY = """
version: 1
name: sizes
principals: {bot: [agent]}
tools:
  read:
    effect: read
    args: {}
    records:
      first: {key: '"k"', value: result}
      second: {key: '"k"', value: result}
rules: [{allow: [read]}]
"""
TEXT = st.text() | st.integers(0, 300).map("\U0001f600".__mul__)
REASONS = st.lists(st.builds(CodedReason, st.just("c" * 40), TEXT, TEXT, TEXT), max_size=20)
FINDINGS = st.lists(st.builds(PayloadFinding, st.just("masked-value"), st.just("k" * 40), TEXT, TEXT, TEXT), max_size=5)
PRIVATE = st.builds(
    Private, st.just(b"s" * 32), st.binary(), FINDINGS, REASONS, st.just(b"c" * 16), TEXT, st.lists(st.binary())
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(PRIVATE)
def test_a_private_part_is_never_larger_than_its_estimate(private):
    for each in (private, replace(private, resource="", reasons=[]), replace(private, values=[], payload=b"")):
        assert len(encode(each)) <= size_of(each, [])


@pytest.mark.parametrize(("mebibytes", "code", "state"), [(5, "", "succeeded"), (6, "too-large", "withheld")])
def test_a_result_that_is_too_large_with_its_facts_is_withheld(mebibytes, code, state):
    gate, call = Simulation(PolicySource(POLICY), 1_800_000_000 * SECOND), {"run": "r", "call": "c", "nonce": b"n" * 16}
    gate.send("bot", events.RunStart(run="r"))
    gate.send("bot", events.Intent(**call, tool="read"), b"{}")
    result = json.dumps("word " * (mebibytes * 1024 * 1024 // 5)).encode()
    decoded = gate.send("bot", events.Result(**call, status="succeeded"), result)
    assert (decoded.entry.code, decoded.entry.state) == (code, state)
    assert decoded.private.values == [b"" if code else result] * 2
    assert len(encode(decoded.entry)) + len(encode(decoded.private)) <= MAX_ENTRY
