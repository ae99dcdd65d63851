"""Each authorizer against its service: real OPA and Cerbos, and stand-ins that record what the hosted two are sent."""

import pytest

from callgate import UsageError
from callgate.client.authorizers import Arcade, Cerbos, Opa, WorkOS
from tests.authorizers.support import KEY, POLICY, payment, stand_in, vetoed
from tests.support import peers
from tests.support.cluster import free_ports

REGO = """
package callgate

allow if {
    [input.tool, input.user, input.principal, input.resource] == ["pay", "ada", "bot", "account/a-1"]
    input.args.amount <= 100
}
allow := false if input.args.amount == 101
allow := "true" if input.args.amount == 102
allow if {
    input.args.amount == 103
    not blocked
}
blocked if to_number(input.args.account) > 0
"""
CERBOS = """
apiVersion: api.cerbos.dev/v1
resourcePolicy:
  version: default
  resource: tool
  rules:
    - actions: [pay]
      effect: EFFECT_ALLOW
      roles: [agent]
      condition: {match: {expr: 'P.id == "ada" && R.id == "account/a-1" && R.attr.amount <= 100'}}
    - actions: [pay]
      effect: EFFECT_DENY
      roles: [agent]
      condition: {match: {expr: R.attr.amount == 7 && R.attr.misspelt > 0}}
"""


@pytest.fixture
def run(embedded):
    gate = embedded.connect(POLICY)
    gate.user("ada").delegate("bot", ttl="1h")
    with gate.run("bot", on_behalf_of="ada", wait=20) as run:
        yield run


def answering(run, authorizer):
    return run.gate.approver("pdp").answering(authorizer, role="outside")


def test_opa(embedded, run):
    with peers.opa(REGO) as url, answering(run, Opa(url, rule="data.callgate.allow")):
        assert vetoed(embedded, run, payment(101)) == "the authorizer said no"
        assert vetoed(embedded, run, payment(102)) == "Opa's result is not a boolean"
        assert vetoed(embedded, run, payment(103)) == "Opa answered with HTTP status 500"
        assert vetoed(embedded, run, payment(5, "a-2")) == "Opa's result is undefined"
        embedded.call(run, "pay", payment(100))
    assert embedded.effects() == [payment(100)]


def test_cerbos(embedded, run):
    with peers.cerbos(CERBOS, engine={"strictEvaluation": True}) as url, answering(run, Cerbos(url)):
        for args in (payment(101), payment(5, "a-2"), payment(7)):
            assert vetoed(embedded, run, args) == "the authorizer said no"
        embedded.call(run, "pay", payment(100))
    assert embedded.effects() == [payment(100)]


def test_workos(embedded, run):
    with stand_in() as service:
        service.answer = lambda request: {"authorized": True}
        with answering(run, WorkOS(service.url, users={"ada": "om_1"}, tools={"pay": "account:pay"}, api_key=KEY)):
            embedded.call(run, "pay", payment(1))
            assert "needs a resource" in vetoed(embedded, run, payment(1), "wire")
            with run.gate.run("bot", wait=20) as own:
                assert "no WorkOS membership is given for bot" in vetoed(embedded, own, payment(2))
    body = {"permission_slug": "account:pay", "resource_type_slug": "account", "resource_external_id": "a-1"}
    assert service.requests == [("/authorization/organization_memberships/om_1/check", f"Bearer {KEY}", body)]
    assert embedded.effects() == [payment(1)]


def test_arcade(embedded, run, monkeypatch):
    monkeypatch.setenv("ARCADE_API_KEY", KEY + "\n")
    with stand_in() as service, answering(run, Arcade(service.url, users={"ada": "u_1"}, tools={"pay": "Bank.Pay"})):
        for amount, status in enumerate(["not_started", "pending", "failed", True]):
            service.answer = lambda request, status=status: {"status": status, "user_id": "u_1"}
            assert "has not completed" in vetoed(embedded, run, payment(amount))
        service.answer = lambda request: {"status": "completed", "user_id": "u_1"}
        embedded.call(run, "pay", payment(100))
    assert service.requests[-1] == ("/v1/tools/authorize", KEY, {"tool_name": "Bank.Pay", "user_id": "u_1"})
    assert embedded.effects() == [payment(100)]


def test_a_service_that_is_down_refuses(embedded, run):
    with answering(run, Opa(f"http://127.0.0.1:{free_ports(1)[0]}")):
        assert "could not be reached" in vetoed(embedded, run, payment(1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Opa("localhost:8181"), "https:// URL"),
        (lambda: Opa("http://localhost:port"), "https:// URL"),
        (lambda: Opa("http://opa.example", token=KEY), "in the clear"),
        (lambda: Opa(token="a\nb"), "line break"),
        (lambda: Opa(rule="../policies"), "package and name"),
        (lambda: Arcade(), "set ARCADE_API_KEY"),
    ],
)
def test_bad_settings_fail_before_any_request(make, message, monkeypatch):
    monkeypatch.delenv("ARCADE_API_KEY", raising=False)
    with pytest.raises(UsageError, match=message):
        make()
