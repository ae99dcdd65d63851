"""The README's agent moves to a Kafka with SCRAM and ACLs and gains a second team, as docs/operations.md has it."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from tests.examples.go import ROOT, client
from tests.journeys.auditor import Auditor, aspects
from tests.log.test_security import MODULES, pkcs8
from tests.support.broker import need_local_kafka
from tests.support.cluster import LocalCluster
from tests.support.world import eventually

PYTHON = sys.executable
PASSWORD = secrets.token_hex(8)
ROLES = {
    "workers": ["gate", "correlator", "assurance"],
    "ops": ["admin"],
    "bot": ["agent"],
    "erin": ["approver"],
}
BILLING = """\
version: 1
name: billing
principals: {billing-bot: [agent], erin: [finance]}
tools:
  refund: {effect: write, args: {order: string, amount: integer}}
rules:
  - {allow: [refund], roles: [agent]}
  - {approve: [refund], when: args.amount > 200, by: finance}
"""
SERVER = """
import json, sys
answers = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("find_order", "refund")]},
    "tools/call": {"content": [{"type": "text", "text": '{"id": "o-1", "customer": "ann"}'}]},
}
for message in map(json.loads, sys.stdin):
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": answers[message["method"]]}), flush=True)
"""


class Site:
    """Runs commands in one folder, each as a Kafka user. Only those without credentials see the state folder."""

    def __init__(self, folder, broker, stack):
        self.folder, self.broker, self._stack = folder, broker, stack

    def start(self, user, *command, credentials="", **options):
        env = {name: value for name, value in os.environ.items() if not name.startswith("CALLGATE_")}
        kafka = {"CA_FILE": "ca.pem", "SASL_MECHANISM": "SCRAM-SHA-512", "USERNAME": user, "PASSWORD": PASSWORD}
        env |= {f"CALLGATE_KAFKA_{name}": value for name, value in kafka.items()}
        env |= {"CALLGATE_CREDENTIALS": credentials} if credentials else {"CALLGATE_DIR": "shared"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        program = command if isinstance(command[0], Path) else [PYTHON, "-m", "callgate", *command]
        process = self._stack.enter_context(subprocess.Popen(program, cwd=self.folder, env=env, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def run(self, user, *command, status=0, **options):
        return finish(self.start(user, *command, **options), status)


def finish(process, status=0):
    said = process.communicate(timeout=60)[0]
    assert process.returncode == status and "Traceback" not in said, said
    return said


@pytest.fixture
def site(tmp_path):
    need_local_kafka()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = authority.issue_cert("127.0.0.1")
    (tmp_path / "server.pem").write_bytes(pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes())
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root",  # the first is the node itself
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "server.pem",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
    }
    users = [f"--add-scram=SCRAM-SHA-512=[name={user},password={PASSWORD}]" for user in ["root", *ROLES]]
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(1, settings, listeners={"SASL": "SASL_SSL"}, format_options=users))
        yield Site(tmp_path, f"127.0.0.1:{cluster.nodes[0].ports['SASL']}", stack)


def set_up(site):
    where = ["--broker", site.broker]
    assert "a user who may create topics" in site.run("ops", "init", *where, status=2)
    assert "callgate acl" in site.run("root", "init", *where, "--partitions=1")  # so that the teams share one
    assert "callgate acl USER --role ROLE" in site.run("ops", "doctor", status=2)
    for user, roles in ROLES.items():
        site.run("root", "acl", user, *(f"--role={role}" for role in roles), *where)
    log = site.folder / "worker.log"
    with log.open("w") as output:
        site.start("workers", "worker", stdout=output)
    said = site.run("ops", "doctor", status=1)
    assert said.count("replication factor is 1") == 1 and said.endswith("1 to fix.\n")
    eventually(lambda: " ready: " in log.read_text(), 60)


def move_the_agent(site):
    policy, agent = (
        re.search(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
        for language in ("yaml", "python")
    )
    (site.folder / "policy.yaml").write_text(policy.replace("    returns:", "    parse: json\n    returns:"))
    site.run("ops", "policy", "apply", "policy.yaml")
    site.run("ops", "keys", "add", "support-bot", "--out", "support-bot.json")

    proxy = ["proxy", "--credentials=support-bot.json", "--policy=policy.yaml", "--", PYTHON, "-c", SERVER]
    process = site.start("bot", *proxy, credentials="support-bot.json", stdin=subprocess.PIPE, stderr=None)

    def ask(method, **params):
        message = {"jsonrpc": "2.0", "id": secrets.token_hex(4), "method": method, "params": params}
        print(json.dumps(message), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())["result"]

    ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
    assert not ask("tools/call", name="find_order", arguments={"order": "o-1"}).get("isError")
    refused = ask("tools/call", name="refund", arguments={"order": "o-1", "customer": "mallory", "amount": 5})
    assert refused["content"][0]["text"] == "action not permitted"
    finish(process)

    (site.folder / "policy.yaml").write_text(policy)
    site.run("ops", "policy", "apply", "policy.yaml")
    said = site.run(
        "bot", Path(PYTHON), "-c", agent.replace('policy="policy.yaml"', ""), credentials="support-bot.json"
    )
    assert said == "refunded 120 to ann\naction not permitted\n"


def run_a_second_team(site):
    def lead(*command, status=0):
        return site.run("ops", *command, credentials="lead.json", status=status)

    def refund(amount):
        arguments = json.dumps({"order": "o-7", "amount": amount})
        return site.start("bot", *service, "refund", arguments, credentials="billing-bot.json")

    def held():
        return json.loads(site.run("erin", "approvals", "--json", credentials="erin.json"))

    service = client(site.folder)
    (site.folder / "billing.yaml").write_text(BILLING)
    (site.folder / "stricter.yaml").write_text(BILLING.replace("> 200", "> 40"))
    site.run("ops", "keys", "certify", "admin", "lead", "--scope", "billing", "--out", "lead.json")
    lead("policy", "apply", "billing.yaml")
    lead("policy", "apply", "billing.yaml", "--scope", "default", status=2)
    lead("keys", "add", "billing-bot", "--out", "billing-bot.json")
    assert finish(refund(50)) == '{"done":{"order":"o-7","amount":50}}\n'
    waiting = refund(300)
    lead("keys", "add", "erin", "--kind", "approver", "--out", "erin.json")
    [call] = eventually(held)
    site.run("erin", "approvals", "approve", call["id"], credentials="erin.json")
    assert finish(waiting) == '{"done":{"order":"o-7","amount":300}}\n'

    said = lead("policy", "whatif", "stricter.yaml", "--since", "30d", status=1)
    assert "1 ALLOW -> APPROVAL_REQUIRED" in said and "Over 2 calls, 1 decision would change" in said
    lead("freeze", "--principal", "billing-bot")
    assert finish(refund(1), status=1) == "action not permitted\n"
    return call["id"]


def audit(site, call):
    site.run("ops", "checkpoint", "heads.json")
    site.run("ops", "export", "whole", "--private")
    site.run("ops", "export", "billing", "--private", "--scope", "billing")
    files = [site.folder / name for name in ("whole", "billing", "heads.json", "shared/root.pub")]
    auditor = Auditor(site.folder / "office", *files)

    whole, scoped = (auditor.verify(name, "--show", call, "--head", "heads.json") for name in ("whole", "billing"))
    for said in (whole, scoped):
        assert all(each in said for each in ("approved by erin", "billing version 1", "by lead", "exactly once"))
    assert aspects(whole) == ["OK", "OK", "OK"] and "extends the saved head" in whole
    assert aspects(scoped) == ["OK", "PARTIAL", "OK"]
    assert "PARTIAL is no finding" in scoped and "Ask for an export without --scope" in scoped
    assert b"mallory" in files[0].read_bytes() and b"mallory" not in files[1].read_bytes()
    [digest] = re.findall(r"billing version 1 \((\w+)\)", scoped)
    assert auditor.verify("billing", "--policy", digest) == BILLING


@pytest.mark.timeout(300)
def test_from_one_agent_to_two_teams_and_an_audit(site):
    set_up(site)
    move_the_agent(site)
    audit(site, run_a_second_team(site))
    assert not (site.folder / ".callgate/admin.json").exists()
