"""Expressions are rewritten before the engine runs them, and must still mean what CEL says."""

import json
import random
from collections import Counter

import pytest
from cel_expr_python import cel

from callgate.policy.cel.expression import Activation, Expression
from callgate.policy.cel.shapes import ANY, INT, STRING, EvaluationError, Shape
from callgate.policy.validation import FieldError
from tests.policy.support import Run, codes, conditional, judge, policy

ROOTS = ("args", "result", "row")
ENGINE = cel.NewEnv(variables=dict.fromkeys((*ROOTS, "known"), cel.Type.DYN))
ERROR = "error"


@pytest.mark.parametrize("kind", ["allow", "deny", "approve"])
@pytest.mark.parametrize(
    ("args", "guarded"),
    [
        ({}, "has(args.a) && has(args.a.b) && has(args.a.b.k)"),
        ({"a": {}}, "has(args.a.b) && has(args.a.b.k)"),
        ({"a": None}, "args.a != null && has(args.a.b) && has(args.a.b.k)"),
        ({"a": {"b": '{"k": 1}'}}, "type(args.a.b) == map && has(args.a.b.k)"),
        ({"a": {"b": [{"k": 1}]}}, "type(args.a.b) == map && has(args.a.b.k)"),
    ],
)
def test_has_without_a_map_before_it_refuses_and_says_what_to_write(kind, args, guarded):
    when = "!has(args.a.b.k)" if kind == "allow" else "has(args.a.b.k)"
    (reason,) = judge(policy(conditional("{a?: any}", when, kind)), args).refusals
    assert reason.code == "evaluation" and f"write {guarded})" in reason.message
    assert codes(policy(conditional("{a?: any}", when.replace("has(args.a.b.k)", f"({guarded})"), kind)), args) == []


def test_a_field_or_call_named_string_is_not_taken_for_a_constant():
    when = "args.s.matches(args.string) && args.s.matches(string(args.n)) && {string(args.n): true}['7']"
    loaded = policy(conditional("{s: string, string: string, n: integer}", when))
    assert codes(loaded, {"s": "a7", "string": "^a", "n": 7}) == []
    assert codes(loaded, {"s": "b7", "string": "^a", "n": 7}) == ["no-allow"]


class Maker:
    """Random shapes, values that have them, and conditions. Arithmetic meets no doubles: there we go beyond CEL."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.numbers, self.operators = self.pick([([0, 1, 2], "+-*/%"), ([0, 1, 1.0, 2.5], "")])

    def shape(self, depth):
        nullable = self.pick([False, False, True])
        kind = self.pick(["any", "map", "map", "list"] if depth else ["any", "any", "int", "string"])
        if kind == "map":
            return Shape(kind, {name: self.shape(depth - 1) for name in "ak"}, nullable=nullable)
        if kind == "list":
            return Shape(kind, item=self.shape(depth - 1), nullable=nullable)
        return ANY if kind == "any" else Shape(kind, nullable=nullable)

    def value(self, shape, depth=3):
        if shape.nullable and self.random.random() < 0.3:
            return None
        kind = shape.kind
        if kind == "any":
            kind = self.pick(["map", "map", "map", "list", "other"]) if depth > 0 else "other"
        if kind == "map":
            names = [name for name in "ak" if self.random.random() < 0.75]
            return {name: self.value(shape.child(name), depth - 1) for name in names}
        if kind == "list":
            return [self.value(shape.item or ANY, depth - 1) for _ in range(self.pick([0, 1, 2]))]
        return self.pick({INT.kind: [0, 1], STRING.kind: ["a", "k"]}.get(kind, [None, True, "k", *self.numbers]))

    def path(self, names):
        steps = (self.pick([".a", ".k", ".a", ".k", "['a']", "[0]"]) for _ in range(self.pick([0, 1, 1, 2])))
        return self.pick(names) + "".join(steps)

    def term(self, names, depth):
        form = self.random.randrange(10 if depth else 4)
        if form < 3:
            return self.path(names)
        if form == 3:
            return self.pick(["null", "'k'", "true", "[]", "{}", "[1, 'k']", *map(str, self.numbers)])
        one, other = self.term(names, depth - 1), self.term(names, depth - 1)
        inner = [*names, "x", "x"]
        return self.pick(
            [
                f"({one} {self.pick(self.operators)} {other})" if self.operators else f"size({one})",
                f"({self.condition(names, depth - 1)} ? {one} : {other})",
                f"{self.path(names)}[{one}]",
                f"[{one}, {other}]",
                f"{{'a': {one}}}.a",
                f"{self.path(names)}.map(x, {self.term(inner, depth - 1)}).size()",
                f"{self.path(names)}.filter(x, {self.condition(inner, depth - 1)}).size()",
            ]
        )

    def condition(self, names, depth):
        form = self.random.randrange(8 if depth else 4)
        if form < 2:
            return f"has({self.path(names)}.{self.pick('ak')})"
        if form < 4:
            return f"{self.term(names, depth)} {self.pick(['==', '!=', '<', 'in', 'in'])} {self.term(names, depth)}"
        if form == 4:
            return f"!({self.condition(names, depth - 1)})"
        if form == 5:
            macro = self.pick(["all", "exists", "exists_one"])
            return f"{self.path(names)}.{macro}(x, {self.condition([*names, 'x', 'x'], depth - 1)})"
        return f"({self.condition(names, depth - 1)} {self.pick(['&&', '||'])} {self.condition(names, depth - 1)})"


def compare(seeds):
    """How often each answer was given. The engine runs each condition as it was written, on the same values."""
    answers = Counter()
    for seed in seeds:
        make = Maker(seed)
        shapes = {name: make.shape(2) for name in (*ROOTS, "known")}
        text = make.condition(list(shapes), 2)
        try:
            ours = Expression(text.replace("known", "fact('known', 1)"), shapes, {"known": shapes["known"]})
        except FieldError:
            continue
        theirs = ENGINE.compile(text, disable_check=True)
        for _ in range(12):
            values = {name: make.value(shape) for name, shape in shapes.items()}
            run = Run()
            run.fact = lambda *_, stored=values["known"]: json.dumps(stored).encode()
            outcome = theirs.eval(None, values)
            expected = ERROR if outcome.type() == cel.Type.ERROR else outcome.value()
            try:
                answer = ours.holds(Activation(run, values["args"], 200, result=values["result"], row=values["row"]))
            except EvaluationError:
                answer = ERROR
            assert answer == expected, (seed, text, values)
            answers[answer] += 1
    return answers


def test_random_conditions_have_the_answers_that_the_engine_gives_them_unchanged():
    answers = compare(range(1000))
    assert min(answers[True], answers[False], answers[ERROR]) > 300
