"""Every field that parsed.proto states is read from what the engine writes."""

import pytest

from callgate.policy.cel.syntax import parse, unparse
from callgate.policy.validation import FieldError


@pytest.mark.parametrize(
    "text",
    [
        '[null, true, false, 0, -7, 18446744073709551615u, 0.0, 2.5, "", "é", b"\\xff", [], {}]',
        'has(a.b) && a.b.startsWith("x") || size({"k": a, 1: b}) > 0',
        "[a.all(x, x), a.exists(x, x), a.exists_one(x, x), a.map(x, x + 1), a.map(x, x > 0, x)]",
    ],
)
def test_a_tree_spells_the_text_that_it_was_parsed_from(text):
    assert unparse(parse(text)) == text


def test_a_message_is_refused():
    with pytest.raises(FieldError, match="protobuf messages"):
        parse("Thing{a: 1}")
