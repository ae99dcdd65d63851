"""The self-check server, through the official client."""

import asyncio
import contextlib
import json
import subprocess
import sys

import pytest

from callgate import NotPermitted, UsageError
from callgate.audit.receipts import receipt
from callgate.cli.options import history_of
from tests.support.programs import installed, package, program
from tests.support.world import eventually

mcp = package("mcp")

POLICY = """
version: 1
name: incidents
principals: {bot: [agent], helper: [agent], other: [agent]}
tools:
  lookup: {effect: read, args: {incident: string}}
  rollback: {effect: write, args: {incident: string}}
  echo: {effect: read, args: {message: string}}
rules:
  - {allow: [lookup, echo]}
  - {name: secret-rule, allow: [rollback], when: args.incident != "INC-9"}
contracts:
  - purposes: [repair]
    contract:
      name: repair
      requirements: {requiredActions: [lookup, rollback]}
      claims: {rolled-back: {action: rollback}}
"""
ONE, NINE = {"incident": "INC-1"}, {"incident": "INC-9"}


def server(world, *args):
    return mcp.StdioServerParameters(command=sys.executable, args=["-m", "callgate", *map(str, args)], env=world.env)


@contextlib.asynccontextmanager
async def asking(world, run, principal="bot", mode="auto"):
    async with mcp.Client(server(world, "self-check", "--as", principal, "--run", run), mode=mode) as client:

        async def ask(tool, /, **arguments):
            result = await client.call_tool(f"check_{tool}", arguments)
            if result.is_error:
                return "error"
            assert result.structured_content == json.loads(result.content[0].text)
            [answer] = result.structured_content.values()
            return answer

        ask.client = client
        yield ask


def receipt_of(gate, call):
    def covered():
        with history_of(gate) as history, contextlib.suppress(UsageError):  # a checkpoint follows a moment later
            return receipt(history, history.find_call(call))

    return eventually(covered)


def test_the_answers_follow_the_run(world):
    async def story():
        gate = world.connect(POLICY)
        with gate.run("bot", purpose="repair") as others:
            world.call(others, "rollback", ONE, id="theirs")
        async with asking(world, "mine", mode="legacy" if world.broker else "auto") as ask:
            assert (await ask("contract"), await ask("claim", tool="rollback")) == ("not-started", "unsupported")
            run = gate.run("bot", id="mine", purpose="repair")
            world.call(run, "lookup", ONE, id="ours")
            assert (await ask("contract"), await ask("claim", claim="rolled-back")) == ("not-met", "unsupported")
            with run.delegate("helper") as child:
                world.call(child, "rollback", ONE)
            assert (await ask("contract"), await ask("claim", claim="rolled-back")) == ("met", "supported")
            assert await ask("claim", tool="rollback", args=ONE) == "supported"
            assert await ask("claim", tool="rollback", args=NINE) == await ask("claim") == "unsupported"

            ours = receipt_of(gate, "ours")
            assert await ask("receipt", receipt=ours) == "good"
            assert await ask("receipt", receipt=receipt_of(gate, "theirs")) == "other-run"
            for bad in (ours.replace("index ", "index 1"), ours[:-20], ""):
                assert await ask("receipt", receipt=bad) == "bad"

            run.conclude(claims=[{"tool": "echo"}])
            run.end()
            assert await ask("claim", tool="lookup") == "supported"

    world.apply(POLICY)
    asyncio.run(story())


def test_it_is_no_way_to_probe_the_policy(embedded):
    async def story():
        run = embedded.connect(POLICY).run("bot", purpose="repair")
        with pytest.raises(NotPermitted):
            embedded.call(run, "rollback", NINE)
        before = len(embedded.decoded_entries())
        async with asking(embedded, run.id) as ask:
            listed = (await ask.client.list_tools()).tools
            assert [tool.name for tool in listed] == ["check_contract", "check_claim", "check_receipt"]
            assert await ask("contract") == "not-met"
            # Allowed, refused and unknown; declared and not: all look alike.
            guesses = [{"tool": "rollback", "args": ONE}, {"tool": "rollback", "args": NINE}, {"tool": "unknown"}]
            guesses += [{"claim": "rolled-back"}, {"claim": "unknown"}]
            assert {await ask("claim", **guess) for guess in guesses} == {"unsupported"}
            assert await ask("contract", run="another") == await ask("claim", text="I rolled back") == "error"
        async with asking(embedded, run.id, "other") as ask:
            assert await ask("contract") == "not-started"
        assert len(embedded.decoded_entries()) == before

    asyncio.run(story())


def test_what_an_observing_policy_would_have_decided_stays_hidden(embedded):
    async def story():
        run = embedded.connect(POLICY + "observe: {tools: [rollback], until: 2099-01-01}").run("bot", purpose="repair")
        embedded.call(run, "lookup", NINE)
        embedded.call(run, "rollback", NINE)
        async with asking(embedded, run.id) as ask:
            assert await ask("contract") == "met"

    asyncio.run(story())


def test_it_sees_the_run_that_its_clients_proxy_started(embedded):
    everything = installed("mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js")
    embedded.apply(POLICY.partition("contracts:")[0])
    client = """
        import asyncio, mcp

        def start(*args):
            command = ["-m", "callgate", args[0], "--as", "bot", *args[1:]]
            return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ)))

        async def main():
            async with start("self-check") as check, start("proxy", "--", *sys.argv[1:]) as proxy:
                for _ in range(2):
                    claim = await check.call_tool("check_claim", {"tool": "echo", "args": {"message": "hi"}})
                    contract = await check.call_tool("check_contract", {})
                    print(claim.structured_content["answer"], contract.structured_content["answer"])
                    await proxy.call_tool("echo", {"message": "hi"})

        asyncio.run(main())
    """
    printed, _ = embedded.python(client, program("node"), everything).communicate()
    assert printed.splitlines() == ["unsupported not-started", "supported no-contract"]


def test_every_bad_message_gets_an_answer(embedded):
    embedded.apply(POLICY)
    future = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}}
    requests = [("resources/list", {}), ("tools/call", {"name": ["x"]}), ("tools/list", future), ("ping", {})]
    lines = [json.dumps({"jsonrpc": "2.0", "id": 1, "method": name, "params": params}) for name, params in requests]
    sent = "\r\n".join(["{", "[]", "", '{"jsonrpc":"2.0","method":"notifications/initialized"}', *lines])
    command = [sys.executable, "-m", "callgate", "self-check", "--as", "bot"]
    done = subprocess.run(command, input=sent, env=embedded.env, capture_output=True, text=True, check=True)
    codes = [json.loads(line).get("error", {}).get("code") for line in done.stdout.splitlines()]
    assert codes == [-32700, -32600, -32601, -32602, -32022, None]
