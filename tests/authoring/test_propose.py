"""`policy propose`, from each source."""

import json
import sys

import pytest

from callgate import NotPermitted
from callgate.authoring.starters import starter_names
from callgate.authoring.trial import Trial
from callgate.policy.rulings import PolicySource
from tests.authoring.support import cli, cli_of
from tests.mcp.support import listening
from tests.support.programs import package

AGENT = '''
from decimal import Decimal
import callgate

gate = callgate.connect(policy="policy.yaml")
print("starting")

@gate.tool(context=["db"])
def find_order(order: str, db=None, limit: int = 5, note: str | None = None):
    """Look an order up."""
    return order

@gate.tool
def refund(order: str, amount: Decimal): ...

def helper(): ...

with gate.run("agent"):
    print("found", find_order("o-1"))
'''

LOCKED_SERVER = """
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("s")

@server.tool()
def get_weather(city: str) -> str: ...

app = server.streamable_http_app()

async def locked(scope, *channels):
    welcome = scope["type"] != "http" or (b"authorization", b"Bearer open") in scope["headers"]
    await (app if welcome else Response(status_code=401))(scope, *channels)

uvicorn.run(locked, host="127.0.0.1", port=0, interface="asgi3")
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def drafted(*args):
    return Trial(PolicySource(cli("policy", "propose", *args).stdout), 1)


def test_a_gates_tools_are_drafted_before_its_policy_exists_and_then_work(embedded, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    assert list(drafted("agent.py").policy.tools) == ["find_order", "refund"]
    assert list(drafted("agent.py:find_order").policy.tools["find_order"].schema["properties"]) == [
        "order",
        "limit",
        "note",
    ]
    cli("policy", "propose", "agent.py", "--out", "policy.yaml")
    assert not (tmp_path / ".callgate").exists()
    assert embedded.python(AGENT).communicate()[0].endswith("found o-1\n")


def test_plain_functions_by_module_name(tmp_path):
    (tmp_path / "plain_tools.py").write_text("from os import getcwd\ndef get_a(x: int): ...\ndef main(): ...\n")
    for target in ("plain_tools", "plain_tools:get_a"):
        gate = drafted(target)
        assert list(gate.policy.tools) == ["get_a"]
        gate.run("agent").call("get_a", {"x": 1}).expect("allow")


def test_langchain_tools_without_their_injected_arguments(tmp_path):
    pytest.importorskip("langchain_core")
    (tmp_path / "chain.py").write_text(
        "from typing import Annotated\nfrom langchain_core.tools import InjectedToolArg, tool\n"
        "@tool\ndef search_web(query: str, user: Annotated[str, InjectedToolArg]):\n    'Search.'\ntools = [search_web]"
    )
    for target in ("chain.py", "chain.py:tools"):
        drafted(target).run("agent").call("search_web", {"query": "x"}).expect("allow")


def test_the_log_gives_refused_tools_too_and_no_values(world):
    gate = world.connect("{version: 1, name: empty, principals: {bot: []}}")
    with gate.run("bot") as run:
        for args in ({"order": "private-1", "n": 1}, {"order": "private-2", "n": 1.5, "tags": ["a"]}):
            with pytest.raises(NotPermitted):
                world.call(run, "get_order", args)
    before = [each for each in world.decoded_entries() if type(each.event).__name__ == "PolicyChange"]
    text = cli_of(world, "policy", "propose").stdout
    assert "private-" not in text
    assert [each for each in world.decoded_entries() if type(each.event).__name__ == "PolicyChange"] == before
    run = Trial(PolicySource(text), 1).run("bot")
    run.call("get_order", {"order": "x", "n": 2.5}).expect("allow")
    run.call("get_order", {"n": 1}).expect("block", code="schema")


def test_a_recording(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "book_flight", "arguments": '{"seats": 2}'}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "ok"}]
    (tmp_path / "run.json").write_text(json.dumps(messages))
    drafted("run.json").run("agent").call("book_flight", {"seats": 1}).expect("hold")


def test_a_live_mcp_server(tmp_path):
    pytest.importorskip("mcp")
    (tmp_path / "server.py").write_text(
        "try:\n    from mcp.server.mcpserver import MCPServer as Server\n"
        "except ImportError:\n    from mcp.server.fastmcp import FastMCP as Server\n"
        "server = Server('s')\n"
        "@server.tool(annotations={'readOnlyHint': True})\ndef weather(city: str) -> str: ...\n"
        "@server.tool(annotations={'readOnlyHint': True})\ndef delete_all() -> str: ...\n"
        "server.run()"
    )
    gate = drafted("--principal", "me", "--", sys.executable, "server.py")
    assert gate.policy.tools["weather"].pin
    run = gate.run("me")
    run.call("weather", {"city": "Oslo"}).expect("allow")
    run.call("delete_all").expect("block", rule="unclear")


@pytest.mark.parametrize("name", ["coding-agent", "incident-response", "office-assistant", "support-desk"])
def test_a_starter_comes_with_cases_that_fire_every_rule(name):
    assert name in starter_names()
    cli("policy", "propose", "mine.yaml", "--starter", name)
    report = json.loads(cli("policy", "test", "mine.yaml", "--json").stdout)
    assert report["passed"]
    assert report["unfired"] == []


@pytest.mark.parametrize("existing", ["mine.yaml", "mine.test.yaml"])
def test_no_file_is_replaced(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    assert existing in cli("policy", "propose", "--starter", "support-desk", "-o", "mine.yaml", status=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(existing, "mine")]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "there is no file missing.py"),
        (["missing.jsonl"], "cannot read missing.jsonl"),
        (["broken.py"], "ZeroDivisionError"),
        (["empty.py"], "has no tools"),
        (["empty.py:tools"], "has no tools"),
        (["empty.py:number"], "is not a tool"),
        (["--starter", "../pyproject"], "choose from coding-agent"),
        (["empty.py", "--starter", "support-desk"], "give it alone"),
        (["a.yaml", "b.yaml"], "one new file"),
        (["empty.py", "--header", "A: b"], "goes with --url"),
        ([], "name what to draft from"),
        (["empty.py:get_x", "--name", " "], "is not a name"),
        (["--"], "name the server"),
    ],
)
def test_bad_sources(tmp_path, args, message):
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "empty.py").write_text("from os import getcwd as get_x\nnumber = 1")
    assert message in cli("policy", "propose", *args, status=2).stderr


def test_several_sources_make_one_policy(tmp_path):
    (tmp_path / "one.py").write_text("def get_a(): ...\ndef get_both(): ...")
    (tmp_path / "two.py").write_text("def get_b(): ...\ndef get_both(x: int): ...")
    run = drafted("one.py", "two.py").run("agent")
    run.call("get_a").expect("allow")
    run.call("get_b").expect("allow")
    run.call("get_both", {"x": 1}).expect("block", rule="unclear")


def test_a_script_whose_tools_an_adapter_guards_is_drafted_before_its_policy_exists(tmp_path):
    (tmp_path / "adapted.py").write_text(
        "import callgate\ngate = callgate.connect(policy='policy.yaml')\ndef get_a(): ...\nwith gate.run('agent'): ..."
    )
    assert list(drafted("adapted.py").policy.tools) == ["get_a"]


def test_a_server_over_http_that_wants_a_token(tmp_path, monkeypatch):
    package("mcp")
    monkeypatch.setenv("TOKEN", "open")
    with listening([sys.executable, "-c", LOCKED_SERVER], tmp_path) as url:
        assert "--header" in cli("policy", "propose", "--url", url, status=2).stderr
        header = ("--header", "Authorization: Bearer ${TOKEN}")
        assert "ends in /mcp" in cli("policy", "propose", "--url", url + "x", *header, status=2).stderr
        assert drafted("--url", url, *header).policy.tools["get_weather"].pin
