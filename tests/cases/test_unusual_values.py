"""Values that are awkward to write or read as JSON neither fail a call that worked nor change on their way."""

import json

import pytest
from pydantic import BaseModel

from callgate import ResultWithheld
from callgate.audit.replay import replay
from callgate.records.payload import BadPayload, parse
from tests.support.expect import hold, refused

POLICY = """
version: 1
name: values
principals: {bot: [agent], dana: [finance]}
tools:
  write: {effect: write, args: {text: any}, records: {written: {key: args.text, when: "args.text == 'x'"}}}
  note: {effect: write, args: {note: {text: string}}}
  post: {effect: write, args: {text: string}}
rules:
  - allow: [write, note, post]
  - {deny: [write], when: "args.text == 'cut \\uFFFD secret'"}
  - {approve: [post], by: finance}
"""
CUT = "cut \ud83d"


class Note(BaseModel):
    text: str


def test_half_an_emoji_reaches_the_tool_and_the_caller_unchanged(world):
    gate = world.connect(POLICY)

    @gate.tool
    def note(note: Note) -> Note:
        return Note(text=world.did("note", note.text, note.text))

    with gate.run("bot", request=CUT) as run:
        assert world.call(run, "write", {"text": {CUT: ["\ude00", "\\ud83d", "😀"]}}, {CUT: CUT}) == {CUT: CUT}
        assert note(Note(text=CUT)).text == CUT
        run.conclude(CUT)
    assert world.effects() == [{"text": {CUT: ["\ude00", "\\ud83d", "😀"]}}, CUT]
    assert [action.state for action in run.artifact().actions] == ["succeeded", "succeeded"]
    assert replay(gate.connection).ok


def test_text_with_half_an_emoji_is_judged_and_approved_byte_for_byte(embedded):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        refused(embedded, run, "write", {"text": f"{CUT} secret"}, "denied")
        held = hold(embedded, run, "post", {"text": CUT}, id="one")
        gate.approver("dana").approve(held, note=CUT)
        refused(embedded, run, "post", {"text": "cut \ud83e"}, "call-id-reused", id="one")
        assert embedded.call(run, "post", {"text": CUT}) == "done"


def test_a_mask_after_half_an_emoji_covers_the_credential_exactly(embedded):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    with embedded.connect(POLICY).run("bot") as run:
        assert embedded.call(run, "write", {"text": 1}, f"{CUT}\ud83d\x01 {token}.") == f"{CUT}\ud83d\x01 [masked]."


def test_surrogates_that_python_would_turn_into_another_name_are_refused():
    assert parse(json.dumps("caf\udce9").encode()).value == "caf\ufffd"
    with pytest.raises(BadPayload):
        parse(json.dumps("caf\udcc3\udca9").encode())


@pytest.mark.parametrize("depth", [65, 600, 100_000])
def test_a_write_whose_result_is_nested_too_deeply_is_withheld_and_not_failed(embedded, depth):
    result = []
    for _ in range(depth):
        result = [result]
    with embedded.connect(POLICY).run("bot") as run, pytest.raises(ResultWithheld):
        embedded.call(run, "write", {"text": "a"}, result)
    assert [action.state for action in run.artifact().actions] == ["withheld"]
