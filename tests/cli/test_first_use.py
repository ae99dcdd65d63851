"""What a newcomer meets: the help, a wrong folder, and edits to a policy."""

from importlib.metadata import version
from pathlib import Path

import pytest
import typer.main

from callgate import NotPermitted, UsageError, connect
from callgate.cli.main import app
from callgate.mcp.host.setup import open_setup
from tests.authoring.support import cli

POLICY = """
version: 1
name: first
principals: {bot: [agent]}
tools: {save: {effect: write, args: {path: string}}}
rules: [{allow: [save]}]
"""
STRICT = POLICY.replace("allow", "deny").replace("first", "renamed")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("CALLGATE_DIR", raising=False)
    (tmp_path / "project" / "below").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("policy.yaml").write_text(POLICY)
    return tmp_path / "project"


def commands(command, *words):
    yield words
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, *words, name)


def saves(gate, path="notes.txt"):
    with gate, gate.run("bot") as run:
        try:
            return run.guard("save", {"path": path}, lambda _: True)
        except NotPermitted:
            return False


def test_every_command_has_help_and_no_summary_is_cut():
    for words in commands(typer.main.get_command(app)):
        text = cli(*words, "--help").stdout
        assert text.startswith(" ".join(["Usage: callgate", *words]))
        assert "..." not in text.partition("Commands:")[2]
    assert cli("--version").stdout == f"callgate {version('callgate')}\n"


def test_a_wrong_folder_is_told_the_right_one_and_gains_nothing(project, monkeypatch):
    assert "where your agent ran" in cli("explain", status=2).stderr
    cli("policy", "apply", "policy.yaml")
    monkeypatch.chdir("below")
    for command in (["explain"], ["approvals"], ["policy", "apply", project / "policy.yaml"]):
        assert f"run this in {project}," in cli(*command, status=2).stderr
    assert list(Path().iterdir()) == []


def test_an_applied_policy_cannot_be_written_by_a_tool(project):
    cli("policy", "apply", "policy.yaml")
    assert saves(connect())
    assert not saves(connect(), str(project / "policy.yaml"))


def test_a_proxy_takes_a_new_name_and_an_undone_edit_but_not_a_stale_copy(project):
    policy = project / "policy.yaml"
    for text, allowed in [(POLICY, True), (STRICT, False), (POLICY, True)]:
        policy.write_text(text)
        assert saves(open_setup(policy, None).gate) is allowed
    Path("below/policy.yaml").write_text(STRICT.replace("renamed", "first"))
    cli("policy", "apply", "below/policy.yaml")
    with pytest.raises(UsageError, match=r"CALLGATE_DIR=\S+ callgate policy apply /"):
        open_setup(policy, None)
    assert not saves(connect())
