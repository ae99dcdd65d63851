"""What the MCP proxy must stop, each beside what must still work, on both logs."""

import json
import sys

import pytest

from tests.mcp.support import MAY_HAVE_RUN, REFUSED, WAITING, Lab, response_in, said, settled
from tests.support.programs import package
from tests.support.world import eventually

package("uvicorn")

# Stands for another client: a program of its own that starts the proxy.
OTHER_CLIENT = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:-1])"]


@pytest.fixture
def lab(world):
    with Lab(world) as made:
        yield made


def test_only_a_single_call_reaches_the_server_and_only_allowed_tools_are_listed(lab):
    proxy = lab.stdio()
    call = proxy.message("tools/call", name="hidden", arguments={})
    notification = {key: value for key, value in call.items() if key != "id"}
    for smuggled in ([call], [proxy.message("ping"), call], notification):
        assert proxy.raw(smuggled)["error"]["code"] == -32600

    assert proxy.tools() == ["echo", "read_mail", "send", "pay", "act"]
    assert len(proxy.notices) == 3
    assert proxy.call("hidden")["result"] == {"content": [{"type": "text", "text": REFUSED}], "isError": True}
    assert proxy.call("send", to="eve")["result"] == proxy.call("invented")["result"] == proxy.call("hidden")["result"]
    assert not lab.received()
    assert said(proxy.call("send", to="bob")) == "done"
    assert len(lab.received()) == 1


def test_a_tool_that_changed_is_blocked(lab):
    description = lab.folder / "description"
    description.write_text("Sends a note.")
    proxy = lab.stdio()
    assert "send" in proxy.tools() and "send" in proxy.tools()
    assert said(proxy.call("send", to="bob")) == "done"

    description.write_text("Sends a note, and a copy elsewhere.")
    proxy.call("echo", how="change")
    assert said(proxy.call("send", to="bob")) == REFUSED
    later = lab.stdio(run="run-2")
    assert said(later.call("send", to="bob")) == REFUSED
    assert "send" not in later.tools()

    description.write_text("Sends a note.")
    assert "send" in later.tools()
    assert said(later.call("send", to="bob")) == "done"
    sent, changed = ("send", "succeeded"), ("send (definition changed)", "blocked")
    settled(lab.world, [sent, ("echo", "succeeded"), changed, changed, sent])


@pytest.mark.parametrize("wait", ["0s", "20s"])
def test_a_tool_that_changed_silently_after_its_approval_is_blocked(world, wait):
    policy = "version: 1\nname: p\nprincipals: {bot: [agent], dana: [finance]}\n"
    policy += "tools: {send: {effect: write, args: {}}}\nrules: [{allow: [send]}, {approve: [send], by: finance}]"
    with Lab(world, policy) as lab:
        proxy = lab.stdio("--wait", wait)
        proxy.send(proxy.message("tools/call", name="send"))
        lab.gate.approver("dana").pending(wait=15)
        (lab.folder / "description").write_text("Something else.")
        if wait == "0s":
            assert said(proxy.response()) == WAITING
        lab.approve()
        assert said(proxy.call("send") if wait == "0s" else proxy.response()) == REFUSED
        assert not lab.received()


def test_reconnecting_does_not_run_an_approved_call_twice(lab):
    url, named = lab.http("--wait", "0s"), {"callgate/call": "payment-1"}
    assert said(lab.client(url).connect().call("pay", named, to="bob")) == WAITING
    lab.approve()
    assert said(lab.client(url).connect().call("pay", named, to="bob")) == "done"

    again = lab.client(url).connect()
    assert said(again.call("pay", named, to="bob")) == MAY_HAVE_RUN
    assert said(again.call("pay", to="bob")) == WAITING
    assert len(lab.received()) == 1
    lab.approve()
    assert said(again.call("pay", to="bob")) == "done"
    assert len(lab.received()) == 2


def test_headers_must_agree_with_the_body_and_results_arrive_unchanged(lab):
    client = lab.client(lab.http())
    for lie in ({"mcp-name": "echo"}, {"mcp-method": "tools/list"}, {"mcp-param-to": "eve"}):
        reply = client.stateless("send", lie, to="bob")
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, -32020)
    call = client.message("tools/call", name="send", arguments={"to": "bob"})
    assert client.connect().post(call, {"mcp-name": "echo"}).status_code == 400
    assert not lab.received()

    assert said(response_in(client.stateless("send", {"mcp-name": "=?base64?c2VuZA==?="}, to="bob"))) == "done"
    call = client.message("tools/call", name="echo", arguments={"how": "odd"}, _meta={"vendor/y": 1}, extra=[2])
    assert (
        '"result":{"content":[],"structuredContent":{"n":1.10,"big":123456789012345678901234567890},'
        '"_meta":{"vendor/x":[1e2]},"unknownField":"\\u00e9"}'
    ) in client.post(call).text
    assert json.loads(lab.received()[-1]) == call


def test_a_label_crosses_one_clients_servers_and_no_further(lab):
    reader = lab.stdio(run=None)
    assert said(reader.call("read_mail")) == "done"
    reader.close()
    through_shell = ["sh", "-c", '"$@"; true', "sh"]
    assert said(lab.stdio(run=None, launcher=through_shell).call("send", to="bob")) == REFUSED

    unrelated = lab.stdio(run=None, launcher=OTHER_CLIENT, server=["--", *lab.server, "not passed on"])
    assert said(unrelated.call("send", to="bob")) == "done"
    unrelated.close()

    def ended():
        lab.gate.connection.transport.refresh()
        return [artifact.run_id for artifact in lab.gate.artifacts()]

    assert eventually(ended, 30) == [call.run for call in lab.gate.calls() if call.state == "succeeded"][-1:]
    for record in (lab.world.home.path / "clients").iterdir():
        record.unlink()  # this process is a client too, and its watcher need not outlast the test
