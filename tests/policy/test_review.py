import json
from decimal import Decimal

import pytest

from callgate.policy.rulings import NewFact
from callgate.policy.screening import screen_arguments, screen_credentials
from tests.policy.support import document, judge, review
from tests.policy.test_judge import TOKEN, allowing


def codes(outcome):
    return [reason.code for reason in outcome.refusals]


def is_gap(fact):
    return fact.key is None


def test_a_result_must_fit_its_type_and_target():
    loaded = allowing(
        "args: {id: string, note: string}, returns: {id: string}, target: result.id == args.id, "
        "records: {a: {key: result.id, value: result, scope: scope, ttl: 1s}}"
    )
    args = {"id": "7", "note": "long"}
    assert judge(loaded, args).kept == b'{"id":"7"}'
    good = review(loaded, {"id": "7", "extra": 1}, args)
    assert (good.refusals, good.facts) == ([], [NewFact("a", "7", b'{"extra":1,"id":"7"}', True, 1_000_000)])
    for result, code in (({"id": 7}, "result-schema"), ({"id": "8"}, "target"), ({"id": "7\0"}, "evaluation")):
        assert (codes(review(loaded, result, args)), review(loaded, result, args).facts) == ([code], [])


def test_bounds():
    loaded = allowing("bounds: {size: 1KB, time: 1s, cost: 0.3}")
    assert codes(review(loaded, "x" * 998, elapsed=1_000_000, cost=Decimal("0.3"))) == []
    beyond = review(loaded, "x" * 999, elapsed=1_000_001, cost=Decimal("0.31"))
    assert [reason.rule for reason in beyond.refusals] == ["size", "time", "cost"]


def test_a_credential_reaches_neither_a_fact_nor_a_reason():
    loaded = allowing("returns: {id: integer}, records: {a: {key: result.id, value: result}}")
    outcome = review(loaded, {"id": 1, "note": TOKEN})
    assert json.loads(outcome.facts[0].value) == {"id": 1, "note": "[masked]"}
    assert TOKEN not in repr(review(loaded, {"id": TOKEN}))
    excepted = allowing("", "exceptions: [{check: credential, tool: t, result: true}]")
    assert not screen_credentials(document(TOKEN), excepted, "t").masks
    assert screen_arguments(excepted, "t", document({"a": TOKEN})).masks


ROWS = [{"id": "a", "ok": True}, {"id": "b", "ok": False}, {"ok": True}, {"id": ["c", 4], "ok": True}]


@pytest.mark.parametrize(
    ("language", "result"),
    [
        ("json", ROWS),
        ("json", json.dumps(ROWS)),
        ("json", {"content": [{"type": "text", "text": json.dumps(ROWS)}, {"type": "image"}]}),
        ("json", {"content": [{"type": "text", "text": json.dumps(row)} for row in ROWS]}),
        ("json", {"content": [], "structuredContent": {"result": json.dumps(ROWS)}}),
        ("yaml", "- {id: a, ok: true}\n- id: [c, 4]\n  ok: true\n"),
    ],
)
def test_rows_are_read_from_data_or_text(language, result):
    loaded = allowing(f"records: {{a: {{parse: {language}, each: result, when: row.ok == true, key: row.id}}}}")
    assert [fact.key for fact in review(loaded, result).facts if not is_gap(fact)] == ["a", "c", "4"]
    unreadable = review(loaded, "{not: [data")
    assert (unreadable.refusals, list(map(is_gap, unreadable.facts))) == ([], [True])


def test_a_parsed_result_is_checked_as_data():
    loaded = allowing("parse: json, returns: {id: integer}")
    assert codes(review(loaded, {"content": [], "structuredContent": {"id": 1}})) == []
    assert codes(review(loaded, '{"id": "1"}')) == ["result-schema"]
    assert codes(review(loaded, "oops")) == ["evaluation"]


@pytest.mark.parametrize("keys", ["value: result", "when: row in result"])
def test_a_record_whose_cost_explodes_records_only_a_gap(keys):
    loaded = allowing(f"returns: [string], records: {{a: {{each: result, key: row, {keys}}}}}")
    assert len(review(loaded, [str(n) for n in range(50)]).facts) == 50
    large = review(loaded, [f"{n:0100}" for n in range(9000)])
    assert (large.refusals, list(map(is_gap, large.facts))) == ([], [True])
