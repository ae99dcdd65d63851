"""The official client, the reference servers and the conformance suite, through the proxy."""

import asyncio
import json
import re
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from callgate.mcp import tool_listing
from tests.mcp.support import CALLGATE, REFUSED, Lab, listening, states
from tests.support.programs import installed, package, program

mcp = package("mcp")
types = package("mcp_types")

SDK_SERVER = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]


def node(name, *args):
    return [program("node"), str(installed(f"mcp/node_modules/.bin/{name}")), *map(str, args)]


def allowing(names):
    tools = {name: {"effect": "read", "schema": {"type": "object", "additionalProperties": True}} for name in names}
    principals = {"bot": ["agent"], "other": ["agent"]}
    return json.dumps(
        {"version": 1, "name": "all", "principals": principals, "tools": tools, "rules": [{"allow": ["*"]}]}
    )


def proxied(world, *server):
    args = [*CALLGATE[1:], "proxy", "--policy", str(world.policy_file), "--run", "r", *server]
    return mcp.StdioServerParameters(command=CALLGATE[0], args=args, env=world.env)


def test_the_filesystem_server_under_its_proposed_policy(embedded):
    (files := embedded.folder / "files").mkdir()
    (files / "a.txt").write_text("hello")
    server = node("mcp-server-filesystem", files)
    embedded.cli("policy", "propose", embedded.policy_file, "--", *server)

    async def use():
        async with mcp.Client(proxied(embedded, "--wait", "0s", "--", *server)) as client:
            listed = {tool.name for tool in (await client.list_tools()).tools}
            assert {"read_text_file", "create_directory"} <= listed and "write_file" not in listed
            read = await client.call_tool("read_text_file", {"path": str(files / "a.txt")})
            assert read.structured_content == {"content": "hello"}
            write = await client.call_tool("write_file", {"path": str(files / "a.txt"), "content": "gone"})
            assert (write.is_error, write.content[0].text) == (True, REFUSED)
            await client.call_tool("create_directory", {"path": str(files / "new")})

    asyncio.run(use())
    assert [(path.name, path.read_text()) for path in files.iterdir()] == [("a.txt", "hello")]
    assert states(embedded) == [
        ("read_text_file", "succeeded"),
        ("write_file", "blocked"),
        ("create_directory", "held"),
    ]


def test_the_everything_server_answers_as_it_does_directly(embedded):
    server = node("mcp-server-everything")
    calls = {
        "echo": {"message": "h\u00e9"},
        "get-sum": {"a": 1, "b": 2.5},
        "get-tiny-image": {},
        "get-structured-content": {"location": "Chicago"},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "trigger-long-running-operation": {"duration": 0.1, "steps": 2},
        "trigger-sampling-request": {"prompt": "hi"},
    }
    embedded.policy_file.write_text(allowing(calls))

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled"), model="scripted")

    async def use(parameters):
        steps = []

        async def progress(done, total, message):
            steps.append(done)

        async with mcp.Client(parameters, sampling_callback=sample) as client:
            results = [await client.call_tool(name, args, progress_callback=progress) for name, args in calls.items()]
            tools = [tool for tool in (await client.list_tools()).tools if tool.name in calls]
            return results, steps[:1], tools, await client.list_prompts(), await client.list_resources()

    direct = asyncio.run(use(mcp.StdioServerParameters(command=server[0], args=server[1:])))
    assert asyncio.run(use(proxied(embedded, "--as", "bot", "--", *server))) == direct
    assert states(embedded) == [(name, "succeeded") for name in calls]


@pytest.fixture(scope="module")
def sdk_server(tmp_path_factory):
    with listening([*SDK_SERVER, "http"], tmp_path_factory.mktemp("sdk")) as url:
        yield url, allowing(tool["name"] for tool in tool_listing.list_tools(None, url))


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_stdio_client_reaches_an_http_server_in_either_era(embedded, sdk_server, mode, version):
    url, policy = sdk_server
    embedded.policy_file.write_text(policy)

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"name": "a", "username": "a", "email": "a@b.example"})

    async def use():
        parameters = proxied(embedded, "--as", "bot", "--url", url)
        async with mcp.Client(parameters, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == version
            assert (await client.call_tool("test_custom_headers", {"region": " é"})).content[0].text == " é"
            assert (await client.call_tool("test_simple_text")).content[0].text == "Some text.\u2028More."
            asking = (
                ("test_elicitation", {"message": "?"})
                if mode == "legacy"
                else ("test_input_required_result_multi_round",)
            )
            assert not (await client.call_tool(*asking)).is_error

    asyncio.run(use())
    assert [state for _, state in states(embedded)] == ["succeeded"] * 3


@contextmanager
def with_token(url, token):
    """The suite cannot send a header of ours, so a relay adds the caller's token to each request."""

    def pump(source, target, change):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(change(data))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def signed(data):
        return data.replace(b" HTTP/1.1\r\n", f" HTTP/1.1\r\nAuthorization: {token}\r\n".encode())

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.split(":")[2].split("/")[0]))) as proxy:
                for each in (proxy, self.request):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=(proxy, self.request, bytes), daemon=True).start()
                pump(self.request, proxy, signed)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}/mcp"
        relay.shutdown()


def conformance(url, folder):
    """The status of every check, by scenario."""
    command = node("conformance", "server", "--url", url, "--suite", "all", "--timeout", 15_000, "-o", folder)
    subprocess.run(command, capture_output=True)
    checks = {}
    for file in folder.glob("*/checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.name)
        for check in json.loads(file.read_text()):
            checks.setdefault((scenario, check["id"]), []).append((check["status"], check.get("errorMessage")))
    return checks


@pytest.mark.timeout(300)
def test_the_conformance_suite_passes_all_that_it_passes_directly(embedded, sdk_server):
    url, policy = sdk_server
    direct = conformance(url, embedded.folder / "direct")
    with Lab(embedded, policy) as lab, with_token(lab.http(server=["--url", url]), lab.token()["authorization"]) as via:
        through = conformance(via, embedded.folder / "through")

    def passed(checks):
        return {key for key, results in checks.items() if {status for status, _ in results} == {"SUCCESS"}}

    print(f"{len(passed(direct))} checks pass directly, {len(passed(through))} through the proxy, of {len(direct)}")
    assert len(passed(direct)) > 80
    lost = {key: through.get(key) for key in passed(direct) - passed(through)}
    assert not lost, "\n".join(map(str, lost.items()))
