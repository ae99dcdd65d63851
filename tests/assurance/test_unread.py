"""What was not read never counts as clean, in any command that reads other programs' files."""

import json

import pytest
from typer.testing import CliRunner

from callgate import UsageError
from callgate.cli import assure, authoring, scan, whatif
from tests.assurance.test_recordings import AGENT, ANYTHING, CHAT, TOOL, otlp, span
from tests.assurance.traces import asks, turn, wrapped

ASK, DONE = {"role": "user", "content": "Look"}, {"role": "assistant", "content": "Done."}
USE = {"type": "tool_use", "id": "1", "name": "delete", "input": {}}
POLICY = """
version: 1
name: open
principals: {bot: [agent]}
tools: {lookup: {effect: read, args: {id: string}}}
rules: [{allow: [lookup]}]
"""


def between(message):
    return json.dumps([ASK, {"role": "assistant", **message}, DONE])


def tool_span(**attributes):
    return span("2", "1", 2, 3, **attributes)


OTHER_CONVENTION = tool_span() | {"attributes": [{"key": "openinference.span.kind", "value": {"stringValue": "TOOL"}}]}
WANTS = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", "name": "delete"}]}])
UNKNOWN_SHAPES = {
    "Anthropic": between({"content": [USE]}),
    "Bedrock": between({"content": [{"toolUse": {"name": "delete", "input": {}}}]}),
    "AI SDK": between({"content": [{"type": "tool-call", "toolName": "delete", "args": {}}]}),
    "AI SDK interface": between({"content": "", "toolInvocations": [{"toolName": "delete"}]}),
    "Gemini parts": between({"parts": [{"functionCall": {"name": "delete"}}]}),
    "wrapped calls": between({"content": "", "additional_kwargs": {"tool_calls": CHAT[1]["tool_calls"]}}),
    "renamed arguments": between({"tool_calls": [{"id": "1", "function": {"name": "a", "parameters": {"b": 1}}}]}),
    "Responses": json.dumps([ASK, {"type": "function_call", "call_id": "1", "name": "delete", "arguments": ""}, DONE]),
    "LangGraph": json.dumps({"messages": [{"type": "human", "content": "a"}, {"type": "ai", "tool_calls": [USE]}]}),
    "Pydantic AI": json.dumps([{"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "delete"}]}]),
    "Claude Code": json.dumps({"type": "assistant", "message": {"role": "assistant", "content": [USE]}}),
    "OpenInference": otlp(OTHER_CONVENTION, AGENT),
    "only the model's span": otlp(tool_span(operation_name="chat", output_messages=WANTS), AGENT),
    "no arguments": otlp(tool_span(operation_name="execute_tool", tool_name="a", tool_call_result="1"), AGENT),
    "new event": turn({"type": "tool.called", "id": "a", "name": "delete"}),
}
NO_RESULT = {
    "span": otlp(tool_span(operation_name="execute_tool", tool_name="lookup", tool_call_arguments="{}"), AGENT),
    "message": json.dumps([*CHAT[:2], {"role": "tool", "tool_call_id": "1", "output": "Error: no"}, DONE]),
    "event": turn(*asks("m", a=wrapped()), {"type": "tool.response", "id": "r", "tool_call_id": "a", "result": "1"}),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the exit status and all that was said. `callgate` itself turns a UsageError into status 2."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "contract.yaml").write_text(ANYTHING)
    (tmp_path / "policy.yaml").write_text(POLICY)
    commands = {
        "assure": (assure.app, "--contract", "contract.yaml"),
        "whatif": (whatif.app, "policy.yaml"),
        "propose": (authoring.app, "propose"),
        "scan": (scan.app, "scan"),
    }

    def invoke(command, text, name="input.json"):
        (tmp_path / name).write_text(text)
        app, *words = commands[command]
        try:
            result = CliRunner().invoke(app, [*words, name], catch_exceptions=False)
        except UsageError as error:
            return 2, str(error)
        return result.exit_code, result.output

    return invoke


@pytest.mark.parametrize("shape", UNKNOWN_SHAPES)
def test_a_call_in_an_unknown_shape_is_status_2_with_its_place_and_the_known_formats(run, shape):
    for command in ("assure", "whatif", "propose"):
        status, said = run(command, UNKNOWN_SHAPES[shape])
        assert status == 2 and "input.json:" in said and "OpenTelemetry" in said and "PASS  rec" not in said, command


@pytest.mark.parametrize("form", NO_RESULT)
def test_a_result_that_was_not_found_supports_no_pass(run, form):
    status, said = run("assure", NO_RESULT[form])
    assert status == 2 and "no result was found" in said and "\nFAIL " in f"\n{said}"
    assert [run(command, NO_RESULT[form])[0] for command in ("whatif", "propose")] == [2, 0]


def test_what_certainly_has_no_calls_or_has_all_results_is_no_error(run):
    words = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hello"}]
    talk = between({"content": words, "tool_calls": None, "annotations": []})
    assert run("whatif", talk) == (0, "Over 0 calls, no decisions would change.\n")
    status, said = run("assure", talk)
    assert status == 1 and "OUTCOME_MISSING" in said and "MALFORMED" not in said
    assert run("assure", otlp(TOOL, AGENT))[0] == 0
    assert run("whatif", json.dumps([*CHAT[:2], CHAT[2] | {"content": ""}, DONE]))[0] == 0


SERVER = {"command": "server"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.json", json.dumps({"context_servers": {"a": SERVER}})),
        ("settings.json", json.dumps({"amp.mcpServers": {"a": SERVER}})),
        ("opencode.json", json.dumps({"mcp": {"a": {"type": "local", "command": ["server"]}}})),
        ("config.toml", '[mcp_servers.a]\ncommand = "server"'),
        ("mcp.json", json.dumps({"mcpServers": {"a": SERVER}, "mcp_servers": [SERVER]})),
        ("mcp.json", json.dumps({"mcpServers": "./others.json"})),
        ("mcp.json", json.dumps({"mcpServers": {"a": {"transport": SERVER}}})),
        ("mcp.json", json.dumps({"a": SERVER, "b": {"cmd": "server"}})),
        ("mcp.json", json.dumps({"extensions": {"a": {"run": "server"}}})),
    ],
)
def test_servers_in_an_unknown_layout_are_status_2(run, name, text):
    status, said = run("scan", text, name)
    assert status == 2 and f"{name}:1: " in said and "0 servers" not in said


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mcp.json", {"mcpServers": {}}),
        ("mcp.json", {}),
        ("settings.json", {"chat.mcp.enabled": True, "tasks": {"build": {"command": "make"}}}),
    ],
)
def test_a_file_that_certainly_lists_no_servers_is_clean(run, name, value):
    assert run("scan", json.dumps(value), name) == (0, "0 findings for 0 servers in 1 file.\n")
