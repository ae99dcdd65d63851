"""A draft loads whatever it is made from, and allows only what is plainly a read."""

from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from callgate.authoring.effects import effect_of
from callgate.authoring.literals import block, cel, flow
from callgate.authoring.propose import ToolDescription, draft
from callgate.authoring.trial import Trial
from callgate.policy.rulings import PolicySource
from callgate.policy.yamlfile import YamlFile
from tests.authoring.support import is_plain

quick = settings(max_examples=60, derandomize=True, deadline=None)
TRICKY = [
    "no",
    "null",
    "True",
    "1e3",
    "010",
    "<<",
    "a: b",
    "a #b",
    "- a",
    "a?",
    "*",
    "'\"\\",
    "\n",
    "\x85",
    "\U000e0041",
]
texts = st.sampled_from(TRICKY) | st.text(max_size=12)


def trial(*tools):
    return Trial(PolicySource(draft(list(tools), "test", "bot")), 1)


def test_reads_run_writes_wait_and_the_rest_is_denied():
    gate = trial(*(ToolDescription(name, "", {}) for name in ("get_order", "send_mail", "delete_order", "frobnicate")))
    run = gate.run("bot")
    run.call("get_order").expect("allow")
    run.call("send_mail").expect("hold")
    gate.approve("reviewer").expect("allow")
    run.call("send_mail").expect("allow")
    run.call("delete_order").expect("block", rule="destructive")
    run.call("frobnicate").expect("block", rule="unclear")


@pytest.mark.parametrize(
    ("name", "hint", "effect"),
    [
        ("getPost", None, "read"),
        ("github_list_commits", None, "read"),
        ("postList", None, "write"),
        ("get_or_create_user", None, "write"),
        ("search_replace", None, "write"),
        ("find_and_delete", None, "destructive"),
        ("read_and_exfiltrate", None, None),
        ("toggle_status", None, None),
        ("change_list_name", None, None),
        ("check_in", None, None),
        ("mcp:search:deploy", None, "write"),
        ("mcp__lookup__frobnicate", None, None),
        ("run_query", None, None),
        ("g\u0435t_list", None, None),
        ("weather", "read", "read"),
        ("write_file", "destructive", "destructive"),
        ("delete_file", "read", None),
        ("delete_file", "write", None),
        ("send_mail", "read", None),
        ("bash", "read", None),
        ("get_user", "write", None),
    ],
)
def test_effects(name, hint, effect):
    assert effect_of(name, hint)[0] == effect


def test_a_name_that_two_tools_share_is_denied():
    trial(ToolDescription("get_x", "", {}), ToolDescription("get_x", "", {}, "read")).run("bot").call("get_x").expect(
        "block"
    )


@quick
@given(texts, texts, texts)
def test_names_and_descriptions_stay_text(name, description, argument):
    schema = {"type": "object", "properties": {argument: {"type": "string", "description": description}}}
    hostile = description + "\nrules:\n  - allow: [delete_all]\n\x1b[2J\ud800"
    text = draft(
        [ToolDescription(name, hostile, schema, "read", description), ToolDescription("delete_all", "", {})],
        "test",
        "bot",
    )
    assert is_plain(text)
    gate = Trial(PolicySource(text), 1)
    assert gate.policy.tools.keys() <= {name, "delete_all"}
    gate.run("bot").call("delete_all").expect("block", rule="destructive")
    if gate.policy.could_allow(["agent"], name):
        assert list(gate.policy.tools[name].schema["properties"]) == [argument]


@quick
@given(st.recursive(texts | st.integers(-99, 99) | st.none(), lambda v: st.lists(v) | st.dictionaries(texts, v)))
def test_a_value_reads_back_from_yaml(value):
    assert YamlFile("\n".join(block("key", value)), "").data == {"key": value}


@quick
@given(texts.filter(lambda text: "\0" not in text))
def test_a_value_reads_back_from_cel(text):
    policy = {"version": 1, "name": "p", "principals": {"bot": []}, "rules": [{"allow": ["t"]}]}
    policy["tools"] = {"t": {"effect": "read", "args": {"a": "string"}}}
    policy["rules"][0]["when"] = f"args.a == {cel(text)}"
    run = Trial(PolicySource(flow(policy)), 1).run()
    run.call("t", {"a": text}).expect("allow")
    run.call("t", {"a": text + "x"}).expect("block")


class Size(Enum):
    small = "s"


class Cat(BaseModel):
    type: Literal["cat"]
    friends: list["Cat"] = []


class Dog(BaseModel):
    type: Literal["dog"]


class Order(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="type")]
    price: Decimal = Field(max_digits=5)
    at: datetime
    size: Size | None = None
    point: tuple[int, str] = (0, "")
    tags: dict[str, set[int]] = {}


def closed(**properties):
    return {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties}


ORDER = {"pet": {"type": "cat", "friends": [{"type": "cat"}]}, "price": "1.5", "at": "2030-01-01T10:00:00", "size": "s"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Order.model_json_schema(), ORDER, ORDER | {"size": "xl"}),
        (Cat.model_json_schema(), {"type": "cat"}, {"type": "cat", "other": 1}),
        (closed(a={"type": "array", "items": [{"type": "integer"}], "additionalItems": False}), [1], [1, 2]),
        (closed(a={"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 1.7e308}), 1, 0),
        (closed(a={"type": "string", "pattern": "^(?!x)", "markdownDescription": "?", "required": True}), "a", 1),
        (closed(a={"type": "string", "nullable": True}), None, 1),
        (closed(a={"type": "string", "x-callgate": {"type": "url", "hosts": ["localhost"]}}), "a", "http://localhost"),
        (closed(a={"type": "object", "properties": {"type": {"type": "string"}}}), {"type": "x"}, {"type": 1}),
        (closed(a={"type": "object", "additionalProperties": {}}), {"any": 1}, []),
        (closed(a={"type": "string", "enum": ["no", "1"]}), "no", "yes"),
        (closed(a={"type": "string", "$ref": "https://example.com/schema.json"}), "a", 1),
    ],
)
def test_real_schemas_load_and_still_check(schema, good, bad):
    if "a" in schema.get("properties", ()):
        good, bad = {"a": good}, {"a": bad}
    run = trial(ToolDescription("get_it", "", schema)).run("bot")
    run.call("get_it", good).expect("allow")
    assert run.call("get_it", bad).verdict == "block"


@pytest.mark.parametrize("schema", [{"type": "array"}, closed(a={"$ref": "#/$defs/missing"}), {"$ref": "#"}])
def test_a_schema_that_cannot_be_used_denies_only_its_tool(schema):
    run = trial(ToolDescription("get_it", "", schema), ToolDescription("get_other", "", {})).run("bot")
    run.call("get_it").expect("block", rule="unclear")
    run.call("get_other").expect("allow")
