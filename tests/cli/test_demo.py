import json
import signal
import socket
import subprocess
import sys
from itertools import takewhile

from tests.authoring.support import cli
from tests.support.expect import works
from tests.support.programs import package, program

OWN = "version: 1\nname: own\nprincipals: {bot: [a]}\ntools: {act: {effect: write}}\nrules: [{allow: [act]}]\n"


def tells_the_story(output):
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "rollback_deployment succeeded executions: 1, approved by commander" in lines
    assert "delete_incident(INC-042) -> action not permitted" in lines
    assert "rollback_deployment rejected executions: 0" in lines
    assert "What the tools really did: rolled back to ['v41'], incidents left ['INC-042']" in lines
    assert [line.rpartition(" ")[2] for line in lines if line.startswith("Verifying")] == ["good", "CAUGHT"]


def test_the_demo_runs_twice_beside_a_users_own_policy_and_leaves_its_log(embedded):
    embedded.apply(OWN)
    for _ in range(2):
        tells_the_story(embedded.cli("demo").stdout)
    works(embedded, embedded.connect().run("bot"), "act", {})
    runs = json.loads(embedded.cli("runs", "--scope", "demo", "--json").stdout)
    assert [run["status"] for run in runs] == ["BLOCKED", "COMPLETED"] * 2
    embedded.cli("verify", "state/demo.export", "--key", "state/root.pub", CALLGATE_DIR="nowhere")


def test_the_demo_through_kafka_and_the_faust_worker(embedded, broker):
    package("faust")
    output = embedded.cli("demo", "--broker", broker).stdout
    tells_the_story(output)
    folder = output.rpartition("CALLGATE_DIR=")[2].split()[0]
    assert len(json.loads(embedded.cli("runs", "--json", CALLGATE_DIR=folder).stdout)) == 2
    assert json.loads(embedded.cli("runs", "--json").stdout) == []


def test_a_broker_that_is_not_there_is_named(embedded):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound, so that it is nobody else's, but not listening
        for address in ("nonsense", f"127.0.0.1:{ours.getsockname()[1]}"):
            assert address in embedded.cli("demo", "--broker", address, status=2).stderr


def test_the_served_demo_waits_for_an_approval_in_the_console(embedded):
    playwright, chromium = package("playwright.sync_api"), program("chromium")
    command = [sys.executable, "-m", "callgate", "demo", "--serve", "--port", "0"]
    with subprocess.Popen(command, env=embedded.env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            with playwright.sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=chromium).new_page()
                page.goto(next(line.split()[-1] for line in demo.stdout if "about to wait" in line))
                playwright.expect(page.locator(".review .json")).to_contain_text("v41", timeout=15_000)
                page.get_by_role("button", name="Approve").click()
                told = " ".join("".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout)).split())
            assert "rollback_deployment succeeded executions: 1, approved by commander" in told
            demo.send_signal(signal.SIGINT)
            assert "callgate runs" in demo.communicate(timeout=15)[0]
        finally:
            demo.kill()


def test_serving_without_the_extra_names_it_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLGATE_DIR", str(tmp_path / "state"))
    monkeypatch.setitem(sys.modules, "callgate.web.server", None)
    assert "'server' extra" in cli("demo", "--serve", status=2).stderr
    assert list(tmp_path.iterdir()) == []
