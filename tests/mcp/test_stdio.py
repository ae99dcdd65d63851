"""The proxy over stdio: bad input from either side, outcomes, and setting it up."""

import json
import os
import subprocess
import time

import pytest

from callgate.errors import NotPermitted, UsageError
from callgate.mcp import jsonrpc, stdin, tool_listing
from callgate.mcp.host.run import SharedRun
from callgate.mcp.host.setup import open_setup
from tests.mcp.support import CALLGATE, MAY_HAVE_RUN, POLICY, REFUSED, STATELESS, WAITING, Lab, said, settled
from tests.support.world import eventually

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":%s}'


@pytest.fixture
def lab(embedded):
    with Lab(embedded) as made:
        yield made


def test_a_message_that_could_be_read_in_two_ways_goes_nowhere(lab):
    proxy = lab.stdio()
    for line, code in [
        (b"not json", -32700),
        (b'{"jsonrpc":"2.0","id":7,"method":"\xff"}', -32700),
        (b"[" * 5000, -32700),
        (b"null", -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"tools/call"}', -32600),
        (b'{"jsonrpc":"2.0","id":7,"method":"tools/call","method":"ping"}', -32700),
        (b'{"jsonrpc":"2.0","id":7,"method":"ping","Method":"tools/call"}', -32600),
        (b'{"jsonrpc":"2.0","id":7,"method":"Tools/Call","params":{"name":"hidden"}}', -32600),
        (b'{"jsonrpc":"2.0","id":7,"result":{},"method":"tools/call"}', -32600),
        (CALL % b'{"name":"echo","NAME":"hidden"}', -32600),
        (CALL % '{"name":"echo","argument\u017f":{"to":"eve"}}'.encode(), -32600),
        (CALL % b'{"name":"send","arguments":{"to":"eve","t\\u006f":"bob"}}', -32700),
        (CALL % b'{"name":["echo"]}', -32602),
        (CALL % b'["echo"]', -32600),
    ]:
        assert proxy.raw(line)["error"]["code"] == code, line
    for arguments in (b'{"a":[{"key":1,"KEY":2}]}', b'{"TO":"eve"}', b"[]", b'{"n":1e999}'):
        assert said(proxy.raw(CALL % b'{"name":"echo","arguments":%s}' % arguments)) == REFUSED
    inner = CALL % b'{"name":"hidden"}'
    assert proxy.raw(b'{"jsonrpc":"2.0","id":8,"method":"ping","params":{"x":\r%s\r}}' % inner)["result"] == {}
    assert len(lab.received()) == len(lab.received("ping")) == 1

    proxy.raw(b"\xef\xbb\xbf" + CALL % b'{"name":"echo","arguments":{ "n": 1.10, "s": "\\u00e9 x" }}' + b"\r")
    assert '"arguments":{"n":1.10,"s":"\\u00e9 x"}' in lab.received()[-1]
    assert list(lab.gate.connection.transport.refresh() or lab.gate.calls())[-1].args == b'{"n":1.10,"s":"\\u00e9 x"}'


def test_a_message_past_the_limit_is_refused():
    with pytest.raises(jsonrpc.MalformedMessage, match="64 MiB") as refusal:
        jsonrpc.read(CALL % (b" " * jsonrpc.MAX_MESSAGE))
    assert refusal.value.id == 7


@pytest.mark.parametrize("size", [1, 3, 100])
def test_input_gives_the_same_lines_however_it_arrives(size):
    text, got = b"one\r\n\n \r\n" + b"x" * 30 + b"\nlast", []
    lines = stdin.LineSplitter(got.append, limit=10)
    for start in range(0, len(text), size):
        lines.feed(text[start : start + size])
    lines.feed(b"")
    assert 10 < len(got.pop(1)) <= 10 + size
    assert got == [b"one\r", b"last", b""]


def test_requests_can_come_from_a_file(lab):
    (requests := lab.folder / "requests").write_bytes(CALL % b'{"name":"act","arguments":{"how":"well"}}')
    command = [*CALLGATE, "proxy", *lab.options, "--as", "bot", "--run", "run-1", "--", *lab.server]
    with requests.open() as file:
        answer = subprocess.check_output(command, stdin=file, env=lab.world.env, timeout=60)
    assert said(json.loads(answer.splitlines()[-1])) == "done"


def test_whatever_the_server_does_the_call_has_an_answer_and_an_outcome(lab):
    proxy = lab.stdio("--timeout", "2s")
    assert proxy.call("act", how="fail")["result"]["isError"]
    assert proxy.call("act", how="protocol-error")["error"] == {"code": -32000, "message": "no [masked]"}
    assert said(proxy.call("act", how="leak")) == "the key is [masked]"
    (lab.folder / "description").write_text("What the server says when it is started again.")
    for how in ("huge", "cut", "twice", "hang", "die", "die"):
        assert said(proxy.call("act", how=how)) == MAY_HAVE_RUN
    assert sum('"die"' in line for line in lab.received()) == 1
    assert len(lab.received("notifications/cancelled")) == 1

    assert said(proxy.call("act", how="well")) == "done"
    assert said(proxy.call("send", to="bob")) == REFUSED
    assert len(lab.received("initialize")) == 2
    assert "in time" in proxy.ask("resources/list")["error"]["message"]
    outcomes = ["failed", "failed", "succeeded", "withheld", *["unknown"] * 4, "succeeded"]
    settled(lab.world, [*(("act", state) for state in outcomes), ("send (definition changed)", "blocked")])


def test_a_call_that_is_cancelled_or_cut_off_is_unknown(lab):
    proxy = lab.stdio()
    requests = [proxy.message("tools/call", name="echo", arguments={"how": "hang", "n": n}) for n in range(2)]
    for request in requests:
        proxy.send(request)
    eventually(lambda: len(lab.received()) == 2)
    first = json.loads(lab.received()[0])["id"]
    proxy.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": first}})
    assert json.loads(eventually(lambda: lab.received("notifications/cancelled"))[0])["params"]["requestId"] == first
    proxy.process.terminate()
    assert proxy.process.wait(10) == 0
    settled(lab.world, [("echo", "unknown")] * 2)


def test_a_hold_outlives_the_clients_patience(lab):
    proxy = lab.stdio()
    request = proxy.message("tools/call", name="pay", arguments={"to": "bob"})
    proxy.send(request)
    lab.gate.approver("dana").pending(wait=15)
    assert said(proxy.call("echo")) == "done"
    proxy.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}})
    proxy.ask("ping")
    lab.approve()
    assert said(proxy.call("pay", to="bob")) == "done"

    proxy.send(proxy.message("tools/call", name="pay", arguments={"to": "carol"}))
    lab.approve()
    assert said(proxy.response()) == "done"
    settled(lab.world, [("pay", "succeeded"), ("echo", "succeeded"), ("pay", "succeeded")])


def test_a_request_for_input_and_a_task_are_not_outcomes(lab):
    proxy = lab.stdio("--wait", "0s")
    ask = {"name": "pay", "arguments": {"to": "bob", "how": "ask"}, "_meta": STATELESS}
    assert said(proxy.ask("tools/call", **ask)) == WAITING
    lab.approve()
    assert proxy.ask("tools/call", **ask)["result"] == {"resultType": "input_required", "requestState": "opaque"}
    assert proxy.call("echo", STATELESS, how="task")["result"]["taskId"] == "t1"
    settled(lab.world, [("pay", "running"), ("echo", "running")])

    answered = ask | {"requestState": "opaque", "inputResponses": {}}
    assert said(proxy.ask("tools/call", **answered)) == "done"
    assert said(proxy.ask("tools/call", **answered)) == WAITING
    for task, shown in [("t1", "the key is [masked]"), ("t1", "the key is [masked]"), ("another", MAY_HAVE_RUN)]:
        assert said(proxy.ask("tasks/get", taskId=task)["result"]) == shown
    assert not [notice for notice in proxy.notices if "result" in notice["params"]]

    ask["name"] = answered["name"] = "echo"
    proxy.ask("tools/call", **ask)
    lab.gate.admin.freeze(tool="echo")
    assert said(proxy.ask("tools/call", **answered)) == MAY_HAVE_RUN
    assert proxy.ask("tools/list", _meta=STATELESS)["result"]["cacheScope"] == "private"
    settled(lab.world, [("pay", "succeeded"), ("echo", "succeeded"), ("pay", "held"), ("echo", "blocked")])


def test_a_task_of_the_handshake_revisions_is_followed_to_its_result(lab):
    proxy = lab.stdio()
    assert proxy.ask("tools/call", name="hidden", task={})["error"]["message"] == REFUSED
    assert proxy.ask("tools/call", name="echo", arguments={"how": "old-task"}, task={})["result"]["task"]["taskId"]
    assert said(proxy.ask("tasks/result", taskId="t2")) == "it failed on [masked]"
    proxy.call("echo", how="task")
    proxy.close()
    settled(lab.world, [("hidden", "blocked"), ("echo", "failed"), ("echo", "unknown")])


def test_a_pin_in_the_policy_wins_and_a_prefix_separates_servers(embedded):
    with Lab(embedded) as lab:
        assert "send" in lab.stdio().tools()
        (lab.folder / "description").write_text("Another server's tool.")
        pins = {sketch.name: sketch.pin for sketch in tool_listing.sketches(lab.server, None)}
        assert len(pins) == 6
        more = f'tools:\n  b_send: {{effect: write, pin: "{pins["send"]}"}}\n  b_echo: {{effect: read, pin: "other"}}'
        embedded.policy_file.write_text(POLICY.replace("tools:", more).replace("[echo,", '["b_*", echo,'))
        second = lab.stdio("--prefix", "b_")
        assert second.tools() == ["send"]
        assert (said(second.call("send")), said(second.call("echo"))) == ("done", REFUSED)


def test_with_an_agents_credentials_the_file_decides_nothing_and_the_server_learns_nothing(lab):
    copy = lab.folder / "copy.yaml"
    copy.write_text(POLICY.replace("[echo,", "[hidden, echo,"))
    credentials = lab.world.home.key_file("default", "bot")
    lab.options = ["--policy", str(copy)]
    lab.world.env |= {"CALLGATE_CREDENTIALS": str(credentials), "CALLGATE_KAFKA_PASSWORD": "x", "FOR_SERVER": "1"}
    proxy = lab.stdio(who=())
    assert "hidden" in proxy.tools()
    assert said(proxy.call("hidden")) == REFUSED
    environment = said(proxy.call("echo", how="env"))
    assert "FOR_SERVER" in environment and "CALLGATE" not in environment


def test_a_first_start_names_the_one_command_and_that_command_works(lab):
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLGATE_")}
    (folder := lab.folder / "project").mkdir()

    def run(*args, cwd=folder, text=""):
        return subprocess.run([*CALLGATE, *args], env=env, cwd=cwd, input=text, capture_output=True, text=True)

    first = run("proxy", "--", *lab.server)
    assert (first.returncode, first.stdout, list(folder.iterdir())) == (2, "", [])
    program, *advised = first.stderr.splitlines()[-1].split()
    assert program == "callgate" and run(*advised).returncode == 0

    request = (CALL % b'{"name":"echo"}').decode()
    for extra in ("mcp", "starlette", "uvicorn"):  # python -m looks here first
        (lab.folder / f"{extra}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    done = run(
        "proxy", "--policy", folder / "policy.yaml", "--run", "r", "--", *lab.server, cwd=lab.folder, text=request
    )
    assert said(json.loads(done.stdout.splitlines()[-1])) == "done"
    assert (folder / ".callgate" / "log.db").exists()
    assert (
        "'mcp' extra" in run("proxy", "--policy", folder / "policy.yaml", "--listen", "0", "x", cwd=lab.folder).stderr
    )
    missing = run("proxy", "--policy", "policy.yaml", "--", "no-such-program")
    assert missing.returncode == 2 and "cannot start the server no-such-program" in missing.stderr


def test_a_neighbouring_policy_does_not_replace_the_one_in_force(tmp_path, monkeypatch):
    monkeypatch.delenv("CALLGATE_DIR", raising=False)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(f"{POLICY}# {name}")
    open_setup(tmp_path / "a.yaml", None).gate.close()
    with pytest.raises(UsageError, match="governed by another policy"):
        open_setup(tmp_path / "b.yaml", None)
    (tmp_path / "a.yaml").write_text(f"{POLICY}runs: {{idle: 1h}}")
    setup = open_setup(tmp_path / "a.yaml", None)
    with setup.gate:
        assert setup.policy().idle == 3600e6


def test_only_idleness_gives_a_client_a_new_run(lab, monkeypatch):
    monkeypatch.setenv("CALLGATE_DIR", str(lab.world.home.path))
    setup = open_setup(None, None)
    lab.enter_context(setup.gate)
    one, another = (SharedRun(setup, "bot", ["caller-x"]) for _ in range(2))
    first = one.join()
    assert another.join().id == first.id and one.ready() is first
    first.end()
    with pytest.raises(NotPermitted):
        another.join()
    (record,) = (setup.folder / "clients").iterdir()
    os.utime(record, (time.time() - 90_000,) * 2)
    assert one.ready() is None
    assert one.join().id == another.join().id != first.id
