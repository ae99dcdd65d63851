"""The proxy over HTTP: who may call, which run a request is in, and connections that break."""

import ssl

import httpx
import pytest

from tests.mcp.support import HELLO, REFUSED, Lab, response_in, said, settled, states
from tests.support.programs import package
from tests.support.world import eventually

package("uvicorn")


@pytest.fixture
def lab(embedded):
    with Lab(embedded) as made:
        yield made


def test_a_caller_must_authenticate_and_keeps_to_its_own(lab):
    url = lab.http()
    bot = lab.client(url).connect()
    hello = bot.message("initialize", **HELLO)
    for headers in ({}, {"authorization": "Bearer wrong"}, bot.session):
        for method in ("POST", "GET", "DELETE"):
            assert httpx.request(method, url, json=hello, headers=headers).status_code == 401
    for origin in ("https://pages.example", "null", "http://["):
        assert bot.post(hello, {"origin": origin}).status_code == 403
    assert lab.client(url, "other").post(bot.message("ping"), bot.session).status_code == 404
    for body in (b"{", b"[]", b""):
        reply = bot.http.post(url, content=body, headers=bot.session)
        assert reply.status_code == 400 and "error" in reply.json()

    assert said(bot.call("read_mail")) == "done"
    assert bot.http.delete(url, headers=bot.session).status_code == 200
    gone = bot.post(bot.message("ping"))
    assert gone.status_code == 404 and "session" not in gone.text.lower()

    def send(address, principal="bot"):
        return said(response_in(lab.client(address, principal).stateless("send", to="bob")))

    assert (send(url), send(url, "other"), send(f"{url}/job-1")) == (REFUSED, "done", "done")
    assert send(f"{url}/job-1", "other") == REFUSED
    runs = url.replace("/mcp", "/runs")
    assert lab.client(url, "other").http.delete(f"{runs}/job-1").status_code == 403
    assert bot.http.delete(f"{runs}/job-1").json() == bot.http.delete(runs).json() == {"ended": True}
    assert (send(f"{url}/job-1"), send(url)) == (REFUSED, "done")
    assert lab.gate.run("bot", id="job-1").artifact().run_id == "job-1"


def test_a_broken_connection_loses_neither_an_answer_nor_an_approval(lab):
    url = lab.http()
    client = lab.client(url).connect()

    def abandon(name, until, **arguments):
        message = client.message("tools/call", name=name, arguments=arguments)
        with client.http.stream("POST", url, json=message, headers=client.session) as reply:
            lines = reply.iter_lines()
            first = next(lines)
            eventually(until)
        return first.removeprefix("id: ")

    event = abandon("echo", lab.received)
    assert said(response_in(client.http.get(url, headers=client.session | {"last-event-id": event}))) == "done"

    abandon("pay", lab.gate.approver("dana").pending, to="bob")
    client.ask("ping")
    lab.approve()
    assert said(client.call("echo")) == "done" and '"pay"' not in str(lab.received())
    assert said(client.call("pay", to="bob")) == "done"

    client.http.timeout = 1
    with pytest.raises(httpx.ReadTimeout):
        client.stateless("echo", how="hang")
    settled(lab.world, [("echo", "succeeded"), ("pay", "succeeded"), ("echo", "succeeded"), ("echo", "unknown")])


def test_stopping_the_proxy_leaves_no_call_running(embedded):
    with Lab(embedded) as lab:
        assert "taskId" in response_in(lab.client(lab.http()).stateless("echo", how="task"))["result"]
    assert states(embedded) == [("echo", "unknown")]


def test_the_servers_credential_stays_with_the_proxy(lab):
    """The server here is a second proxy, which takes a token that the first one's client never has."""
    inner = lab.http()
    lab.world.env["SERVER_TOKEN"] = lab.token("other")["authorization"]
    proxy = lab.stdio(server=["--url", inner, "--header", "Authorization: ${SERVER_TOKEN}"])
    assert said(proxy.call("echo")) == "done"
    assert [call.principal for call in lab.gate.connection.transport.refresh() or lab.gate.calls()][:2] == [
        "bot",
        "other",
    ]


def test_tls_is_needed_off_loopback_and_works(lab):
    refusal = lab.world.cli("proxy", "--as", "bot", "--listen", "0.0.0.0:0", "--", *lab.server, status=2)
    assert "--certificate" in refusal.stderr
    authority, pem, trusted = package("trustme").CA(), lab.folder / "server.pem", ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trusted)
    url = lab.http("--certificate", str(pem))
    assert httpx.delete(url.replace("/mcp", "/runs"), headers=lab.token(), verify=trusted).json() == {"ended": True}
