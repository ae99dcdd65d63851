"""A server made with the official SDK, with the fixtures that the conformance suite asks for by name."""

import asyncio
import sys
from typing import Annotated

import mcp_types as types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = types.ImageContent(data=PIXEL, mime_type="image/png")
RESOURCE = types.EmbeddedResource(resource=types.TextResourceContents(uri="test://r", mime_type="text/plain", text="r"))

server = MCPServer("fixtures", version="1")
tool = server.tool(description="A fixture.", structured_output=False)


class Person(BaseModel):
    username: str
    email: str


def question(key, field, kind, state=None):
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    request = types.ElicitRequest(params=types.ElicitRequestFormParams(message="Well?", requested_schema=schema))
    return types.InputRequiredResult(input_requests={key: request}, request_state=state)


@tool
def test_simple_text():
    return "Some text.\u2028More."


@tool
def test_image_content():
    return IMAGE


@tool
def test_audio_content():
    return types.AudioContent(data="UklGRg==", mime_type="audio/wav")


@tool
def test_embedded_resource():
    return RESOURCE


@tool
def test_multiple_content_types():
    return ["Some text.", IMAGE, RESOURCE]


@tool
def test_error_handling():
    raise RuntimeError("as intended")


@tool
def test_custom_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


@tool
async def test_tool_with_logging(ctx: Context):
    for step in ("started", "working", "completed"):
        await ctx.info(step)
        await asyncio.sleep(0.02)
    return "logged"


@tool
async def test_tool_with_progress(ctx: Context):
    for step in (0, 50, 100):
        await ctx.report_progress(step, 100)
        await asyncio.sleep(0.02)
    return "finished"


@tool
async def test_sampling(prompt: str, ctx: Context):
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    return str(await ctx.session.create_message([message], max_tokens=100, related_request_id=ctx.request_id))


@tool
async def test_elicitation(message: str, ctx: Context):
    return str(await ctx.elicit(message, Person))


@tool
async def test_trigger_tool_change(ctx: Context):
    await ctx.notify_tools_changed()
    return "changed"


@tool
def test_input_required_result_elicitation(ctx: Context) -> str | types.InputRequiredResult:
    return "Hello!" if "user_name" in (ctx.input_responses or {}) else question("user_name", "name", "string")


@tool
def test_input_required_result_request_state(ctx: Context) -> str | types.InputRequiredResult:
    return "state-ok" if ctx.request_state else question("confirm", "ok", "boolean", "asked")


@tool
def test_input_required_result_tampered_state(ctx: Context) -> str | types.InputRequiredResult:
    return test_input_required_result_request_state(ctx)


@tool
def test_input_required_result_multi_round(ctx: Context) -> str | types.InputRequiredResult:
    rounds = {None: question("step1", "name", "string", "1"), "1": question("step2", "color", "string", "2")}
    return rounds.get(ctx.request_state, "finished")


@server.resource("test://static-text", description="Text.", mime_type="text/plain")
def static_text():
    return "Some text."


@server.resource("test://template/{id}/data", description="A template.", mime_type="application/json")
def templated(id: str):
    return f'{{"id": "{id}"}}'


@server.prompt(description="A prompt.")
def test_simple_prompt():
    return "A prompt."


@server.prompt(description="A prompt with arguments.")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"{arg1} {arg2}"


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[])


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=0) if sys.argv[1:] == ["http"] else server.run()
