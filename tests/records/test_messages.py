"""The source and the table of messages agree, so that no reason is shown as a bare id or with a parameter missing."""

import ast
import re
from pathlib import Path

import callgate
from callgate.records.messages import in_words, message, wording
from callgate.records.reasons import explain_code, reason

# Each function that takes a message's id and then its parameters, with the position of the id.
MAKERS = dict.fromkeys(
    ["message", "reason", "Refusal", "EvaluationError", "Undetermined", "BadPayload", "CommandRefused", "_Refused"], 0
) | {"refusal_with_state": 2}
SOURCES = Path(callgate.__file__).parent.rglob("*.py")
# `web` makes no reasons, and has a `message` of its own for event streams.
TREES = [ast.parse(path.read_bytes()) for path in SOURCES if path.parent.name != "web"]
NODES = [node for tree in TREES for node in ast.walk(tree)]


def test_every_message_has_words_for_each_of_its_parameters():
    uses = []
    for call in NODES:
        if isinstance(call, ast.Call) and (at := MAKERS.get(getattr(call.func, "id", ""))) is not None:
            id, *parameters = call.args[at:] or [None]
            if isinstance(id, ast.Constant) and not any(isinstance(each, ast.Starred) for each in parameters):
                uses.append((id.value, len(parameters)))
    takes = {id: len(set(re.findall(r"\{(\d)", words))) for id, words in wording().items()}
    assert len(uses) > 200 and [(id, count) for id, count in uses if takes.get(id) != count] == []


def test_every_id_in_the_table_is_used():
    texts = {node.value for node in NODES if isinstance(node, ast.Constant)}
    assert [id for id in wording() if id not in texts] == []


def test_messages_nest_and_survive_storage():
    shown = [message("cel/value", "args.a", '"{0}"'), message("cel/absent", "args.b")]
    stored = reason("denied/condition", message("cel/noted", "args.a == args.b", shown), rule="same")
    assert (stored.code, stored.rule) == ("denied", "same")
    assert stored.message == 'denied when args.a == args.b (args.a = "{0}", args.b is absent)'
    assert reason("wrong-key", ["agent", "approver"]).message == "this takes a key of kind agent or approver"


def test_a_message_that_this_version_does_not_know_is_still_shown():
    assert in_words(message("origin/other", "args.to", 3).encoded()) == "origin/other args.to 3"
    assert in_words(message("limit-exceeded").encoded()) == "limit-exceeded"
    assert in_words("{not json") == "{not json"


def test_a_code_alone_is_explained_where_that_needs_no_values():
    assert "30 seconds" in explain_code("stale").message
    assert explain_code("limit-exceeded").message == explain_code("denied").message == "the details were erased"
