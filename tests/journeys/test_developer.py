"""An agent developer guards a LangGraph agent and a filesystem server, gets the policy wrong twice, and approves."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.authoring.support import cli
from tests.support.programs import installed, package, program

PYTHON = sys.executable


@contextmanager
def started(*args):
    with subprocess.Popen([PYTHON, *args], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def seen_by_the_model(agent):
    output = agent.communicate(timeout=60)[0]
    assert agent.returncode == 0
    return dict(line.split(": ", 1) for line in output.splitlines())


def test_from_a_draft_to_an_approved_call(tmp_path, monkeypatch):
    package("langchain"), package("mcp")
    playwright, chromium = package("playwright.sync_api"), program("chromium")
    server = [program("node"), str(installed("mcp/node_modules/.bin/mcp-server-filesystem")), "notes"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("CALLGATE_DIR", "CALLGATE_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    shutil.copy(Path(__file__).with_name("developer_agent.py"), "agent.py")
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("hello")
    Path("ann.customer").touch()

    assert 'gate.run("agent")' in cli("policy", "propose", "agent.py", "policy.yaml", "--", *server).stdout
    policy = Path("policy.yaml")
    drafted = policy.read_text()
    cli("policy", "apply", "policy.yaml")

    def add_rule(when):
        policy.write_text(f"{drafted}  - {{name: real-orders, deny: [find_order], when: '{when}'}}\n")

    add_rule('!args.ordr.startsWith("O-")')
    line = len(drafted.splitlines()) + 1
    assert f'policy.yaml:{line}: unknown field "ordr"; did you mean "order"?' in cli("policy", "check", status=2).stderr

    add_rule('!args.order.startsWith("O-")')
    cli("policy", "check")
    with started("agent.py", "0s", *server) as agent:
        assert seen_by_the_model(agent) == {
            "find_order": "action not permitted",
            "delete_customer": "action not permitted",
            "read_text_file": "hello",
            "create_directory": "action is waiting for approval",
        }
    assert "Also refused in this run: find_order (denied)" in cli("explain").stdout
    assert re.search(r'denied \(real-orders\).*args.order = "o-1"', cli("explain", "find_order").stdout)
    (held,) = json.loads(cli("approvals", "--json").stdout)
    cli("approvals", "reject", held["id"], "--as", "reviewer")

    policy.write_text(drafted)
    cli("policy", "apply", "policy.yaml")
    with (
        started("-m", "callgate", "serve", "--port", "0") as console,
        started("agent.py", "45s", *server) as agent,
        playwright.sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto(next(line.split()[-1] for line in console.stdout if "reviewer" in line))
        playwright.expect(page.locator(".review .json")).to_contain_text("notes/ann", timeout=45_000)
        assert not Path("notes/ann").exists()
        page.get_by_label("Note").fill("for the order")
        page.get_by_role("button", name="Approve").click()
        assert seen_by_the_model(agent)["find_order"] == "o-1 is ann's"
    assert Path("notes/ann").is_dir()
    assert Path("ann.customer").exists()
    assert 'note: "for the order"' in cli("explain", "create_directory").stdout
    latest = json.loads(cli("runs", "--json").stdout)[0]["id"]
    calls = json.loads(cli("runs", latest, "--json").stdout)["calls"]
    assert [call["state"] for call in calls] == ["succeeded", "blocked", "succeeded", "succeeded"]
