"""A character that cannot be seen, or that passes for another, is named when it breaks a policy."""

import pytest

from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.rulings import PolicySource
from tests.policy.support import codes, problems

POLICY = """\
version: 1
name: shop
principals:
  bot: [agent]
tools:
  pay:
    effect: write
    args: {amount: integer}
rules:
  - allow: [pay]
  - deny: [pay]
    when: args.amount > 5
"""


@pytest.mark.parametrize("character", "\u200b\u00a0\ufeff\u200e\u202e\u2060\u3000\u201c\u2019\t")
def test_anywhere_in_a_policy_it_is_named_or_changes_no_decision(character):
    for position in range(1, len(POLICY)):
        before = POLICY[:position].split("\n")
        try:
            loaded = load(PolicySource(POLICY[:position] + character + POLICY[position:]))
        except PolicyError as error:
            assert f"line {len(before)}, column {len(before[-1]) + 1} has U+{ord(character):04X}" in str(error)
        else:
            assert [codes(loaded, {"amount": amount}, "pay") for amount in (5, 6)] == [[], ["denied"]]


def test_a_syntax_error_is_put_on_the_line_of_the_character():
    (problem,) = problems(POLICY.replace("tools:", "tools:\u200b"))
    assert problem.line == 5 and "zero width space" in problem.message and "indentation" not in problem.message


def test_a_letter_of_another_alphabet_in_a_name_is_named():
    assert "line 6, column 4 has U+0430" in problems(POLICY.replace("  pay:", "  p\u0430y:"))[0].message


def test_comments_and_descriptions_may_hold_any_and_are_not_blamed():
    text = POLICY.replace("write", "write  # \u201cpay\u201d\n    description: the user\u2019s\u00a0bill")
    assert load(PolicySource(text)).tools["pay"].description == "the user\u2019s\u00a0bill"
    assert "U+" not in problems(text.replace("integer", "integr"))[0].message
