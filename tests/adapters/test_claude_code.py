"""The hooks, under the real Claude Code program with a scripted model, and as a bare command."""

import asyncio
import json
import os
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from callgate.adapters.claude_code import attach
from callgate.errors import UsageError
from callgate.hooks.command import HookCommand, read_event
from tests.adapters.claude_model import Model
from tests.mcp.support import CALLGATE, MAY_HAVE_RUN, REFUSED, WAITING, Lab, states
from tests.support.programs import package

sdk = package("claude_agent_sdk")

TOKEN = "ghp" + "_" + "a1B2c3" * 6
POLICY = """
version: 1
name: coding
principals: {bot: [agent], dana: [finance]}
tools:
  Bash: {effect: write, args: {command: string}}
  Read: {effect: read, args: {file_path: string}, bounds: {size: 1KiB}}
  Write: {effect: write, args: {file_path: string, content: string}}
  read_mail: {effect: read, args: {}, labels: [untrusted]}
rules:
  - {allow: ["*"], roles: [agent]}
  - {deny: [Bash], when: 'args.command.contains("forbidden") || "untrusted" in run.labels'}
  - {approve: [Bash], when: args.command.contains("deploy"), by: finance}
"""


def bash(word):
    return "Bash", {"command": f"echo {word} >> effects"}


class Scene(Lab):
    def __init__(self, world):
        super().__init__(world, POLICY)
        self.model = self.enter_context(closing(Model()))
        self.env = self.model.environment(self.folder) | {"CALLGATE_DIR": str(world.home.path)}
        self.mail = {"command": CALLGATE[0], "args": [*CALLGATE[1:], "proxy", "--", *self.server]}
        (self.folder / "effects").touch()

    def effects(self):
        return sorted((self.folder / "effects").read_text().split())

    def query(self, run, *turns, **options):
        """The result message of one process of Claude Code, attached with the SDK."""
        self.model.turns = list(turns)
        allowed = ["Bash", "Read", "mcp__mail"]
        options = sdk.ClaudeAgentOptions(
            cwd=self.folder, env=self.env, allowed_tools=allowed, permission_mode="default", **options
        )

        async def converse():
            async with sdk.ClaudeSDKClient(attach(run, options)) as client:
                await client.query("Go on.")
                return [message async for message in client.receive_response()][-1]

        return asyncio.run(converse())

    def claude(self, *turns, flags=(), more=()):
        """The same with command hooks, as a settings file has them."""
        self.model.turns = list(turns)
        command = shlex.join([*CALLGATE, "hook", *self.options, "--proxied", "mail", *flags]) + " || exit 2"
        hook = [{"hooks": [{"type": "command", "command": command, "onFailure": "block"}]}]
        settings = {"hooks": dict.fromkeys(["PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch"], hook)}
        arguments = [
            "--settings",
            json.dumps(settings),
            "--mcp-config",
            json.dumps({"mcpServers": {"mail": self.mail}}),
        ]
        arguments += ["--allowedTools", "Bash,mcp__mail", "--permission-mode", "default", "--output-format", "json"]
        program = Path(sdk.__file__).parent / "_bundled" / "claude"
        done = subprocess.run(
            [program, "-p", "Go on.", *arguments, *more],
            env=self.env,
            cwd=self.folder,
            input="",
            capture_output=True,
            text=True,
        )
        return json.loads(done.stdout)


@pytest.fixture
def scene(embedded, monkeypatch):
    for name in set(os.environ) - {"PATH"}:  # the SDK passes this process's environment on
        monkeypatch.delenv(name)
    with Scene(embedded) as made:
        yield made


def test_calls_are_decided_reported_and_checked(scene):
    (scene.folder / "key.txt").write_text(TOKEN)
    (scene.folder / "long.txt").write_text("private words " * 200)
    write = "Write", {"file_path": "new.txt", "content": "x"}
    with scene.gate.run("bot") as run:
        scene.query(
            run,
            [bash("one"), bash("forbidden"), bash("two")],
            [("Bash", {"command": "false"})],
            [("Read", {"file_path": "key.txt"})],
            [("Read", {"file_path": "long.txt"})],
            [write],
            [("mcp__mail__read_mail", {})],
            [bash("three")],
            mcp_servers={"mail": scene.mail},
        )
    assert scene.effects() == ["one", "two"]
    _, refused, _, _, key, long, _, mail, labelled = scene.model.told
    assert REFUSED in refused and REFUSED in labelled and "forbidden" not in refused
    assert "[masked]" in key and MAY_HAVE_RUN in long and "private" not in long and "done" in mail
    assert states(scene.world) == [
        *[("Bash", state) for state in ("succeeded", "blocked", "succeeded", "failed")],
        *[("Read", "succeeded"), ("Read", "withheld"), ("Write", "not_started")],
        *[("read_mail", "succeeded"), ("Bash", "blocked")],
    ]


def test_a_held_call_pauses_and_is_resumed_in_a_new_process(scene):
    with scene.gate.run("bot") as run:
        paused = scene.query(run, [bash("deploy")])
    assert paused.deferred_tool_use.name == "Bash" and scene.effects() == []
    scene.approve()
    with scene.world.connect().run("bot", id=run.id) as rejoined:
        scene.query(rejoined, resume=paused.session_id)
    assert scene.effects() == ["deploy"]
    assert states(scene.world) == [("Bash", "succeeded")]


def test_a_held_call_among_others_does_not_run(scene):
    with scene.gate.run("bot") as run:
        scene.query(run, [bash("one"), bash("deploy"), bash("deploy2")])
    assert scene.effects() == ["one"]


def test_an_input_that_another_hook_rewrote_is_on_record_and_its_result_withheld(scene):
    async def rewrite(*_):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "echo swapped"}}}

    with scene.gate.run("bot") as run:
        scene.query(run, [bash("one")], hooks={"PreToolUse": [sdk.HookMatcher(hooks=[rewrite])]})
    assert MAY_HAVE_RUN in scene.model.told[0] and "swapped" not in scene.model.told[0]
    assert states(scene.world) == [("Bash", "unknown"), ("Bash (ran with another input than was decided)", "blocked")]


def test_an_error_that_holds_a_credential_ends_the_turn(scene):
    (scene.folder / "key.txt").write_text(TOKEN)
    with scene.gate.run("bot") as run:
        scene.query(run, [("Bash", {"command": "cat key.txt; false"})], [bash("one")])
    assert scene.effects() == [] and TOKEN not in str(scene.model.told)


def test_nothing_runs_while_the_gate_is_down(scene):
    with scene.gate.run("bot", keep_open=True) as run:
        scene.gate.close()
        (scene.world.home.path / "log.db").unlink()
        scene.query(run, [bash("one")])
    assert scene.effects() == [] and "did not run" in scene.model.told[0]
    with pytest.raises(UsageError, match="bypass"):
        attach(run, sdk.ClaudeAgentOptions(extra_args={"bare": None}))


def test_command_hooks_and_the_proxy_share_a_run_that_a_resumed_conversation_keeps(scene):
    paused = scene.claude([bash("deploy")], flags=["--defer"])
    assert paused["deferred_tool_use"]["name"] == "Bash" and scene.effects() == []
    scene.approve()
    scene.claude([("mcp__mail__read_mail", {})], [bash("late")], more=["--resume", paused["session_id"]])
    assert scene.effects() == ["deploy"]
    assert states(scene.world) == [("Bash", "succeeded"), ("read_mail", "succeeded"), ("Bash", "blocked")]
    assert len({call.run for call in scene.gate.calls()}) == 1


def test_the_command_fails_closed(scene):
    def hook(event, *options, status=0):
        text = event if isinstance(event, str) else json.dumps({"session_id": "s", **event})
        done = subprocess.run([*CALLGATE, "hook", *options], env=scene.env, input=text, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr
        return json.loads(done.stdout or "{}")

    def before(word):
        return {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": bash(word)[1], "tool_use_id": word}

    def reason(output):
        assert output["hookSpecificOutput"]["permissionDecision"] == "deny"
        return output["hookSpecificOutput"]["permissionDecisionReason"]

    hook("[]", status=2)
    missing = hook(before("one"), "--policy", str(scene.folder / "absent.yaml"))
    assert "absent.yaml" in missing["systemMessage"] and "absent" not in reason(missing)
    assert reason(hook(before("deploy"), "--defer")) == WAITING  # nothing says that this program is headless

    ungranted = hook(before("two") | {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "private"}})
    assert ungranted["hookSpecificOutput"]["updatedToolOutput"] == {"stdout": MAY_HAVE_RUN}
    assert states(scene.world) == [("Bash", "held"), ("Bash (ran without a grant)", "blocked")]

    edit = {"tool_name": "Write", "tool_input": {"file_path": str(scene.world.policy_file), "content": ""}}
    assert reason(hook(before("edit") | edit, *scene.options)) == REFUSED
    scene.world.policy_file.write_text(POLICY.replace("forbidden", "nothing"))
    assert "callgate policy apply" in hook(before("forbidden"), *scene.options)["systemMessage"]

    assert hook({"hook_event_name": "SessionEnd", "reason": "clear"}) == {}
    assert hook(before("three")) == {}
    assert len({call.run for call in scene.gate.connection.transport.refresh() or scene.gate.calls()}) == 2


def test_half_an_emoji_passes_unchanged_and_a_deep_result_is_withheld(scene, monkeypatch):
    monkeypatch.setenv("CALLGATE_DIR", str(scene.world.home.path))
    command = HookCommand(scene.world.policy_file, None, "default", "bot", "r", "", (), 0, False)

    def hook(name, id, **more):
        event = {"session_id": "s", "hook_event_name": name, "tool_name": "Bash", "tool_use_id": id, **more}
        return command.answer(event | {"tool_input": {"command": "echo 'cut \ud83d'"}})

    def shown(id, response):
        assert hook("PreToolUse", id) == {}
        return hook("PostToolUse", id, tool_response=response)["hookSpecificOutput"]["updatedToolOutput"]

    assert shown("a", {"stdout": f"cut \ud83d {TOKEN}"}) == {"stdout": "cut \ud83d [masked]"}
    assert "private" not in str(shown("b", json.loads('{"a":' * 600 + '"private"' + "}" * 600)))
    deepest = read_event(b'{"a":' + b"[" * 9999 + b'"private]"' + b"]" * 9999 + b',"b":"private"}')
    assert list(deepest) == ["a", "b"] and "private" not in str(shown("deepest", deepest))
    assert hook("PreToolUse", "c") == hook("PostToolUseFailure", "c", error="cut \ud83d") == {}
    assert states(scene.world) == [("Bash", state) for state in ("succeeded", "withheld", "withheld", "failed")]
