"""The documentation's examples run, and what it names exists."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from callgate.cli.main import app
from callgate.records.lifecycle import diagram

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run(folder, *command):
    env = {name: value for name, value in os.environ.items() if name not in ("CALLGATE_DIR", "CALLGATE_CREDENTIALS")}
    done = subprocess.run([sys.executable, *command], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readmes_example_and_its_commands(tmp_path):
    (tmp_path / "policy.yaml").write_text(blocks("README.md", "yaml")[0])
    assert run(tmp_path, "-c", blocks("README.md", "python")[0]) == "refunded 120 to ann\naction not permitted\n"
    lines = blocks("README.md", "sh")[-1].splitlines()
    explained, runs, _, verified = (run(tmp_path, "-m", *shlex.split(line, comments=True)) for line in lines)
    assert 'args.customer = "mallory"' in explained
    assert "BLOCKED" in runs
    assert "exactly once" in verified


def test_the_python_clients_example(tmp_path):
    (tmp_path / "policy.yaml").write_text(blocks("docs/policy.md", "yaml")[0])
    assert run(tmp_path, "-c", blocks("docs/python.md", "python")[0]) == "refunded 300\nCOMPLETED\n"


def test_the_state_diagram_is_the_gates_own_table():
    assert blocks("docs/architecture.md", "mermaid") == [diagram() + "\n"]


@every_page
def test_links_and_named_tests_exist(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
    for path, name in re.findall(r"`(tests/\S+\.py)::(\w+)`", text):
        assert f"def {name}(" in (ROOT / path).read_text()


@every_page
def test_advertised_commands_and_their_options_exist(page):
    text = page.read_text()
    shell = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    for line in [*shell, *re.findall(r"`(callgate\s[^`]*)`", text)]:
        found = re.search(r"(?:^|\s)callgate\s+([a-z].*?)(?:\s--\s|\s#|\s\||$)", line, re.DOTALL)
        words, command = found[1].split() if found else [], typer.main.get_command(app)
        while words and hasattr(command, "commands") and re.fullmatch(r"[a-z-]+", words[0]) and words[0][0] != "-":
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)} | {"--help"}
        if not (words and "|" in words[0]):
            assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", " ".join(words))) <= known, line


def test_only_the_guard_turns_a_grant_into_leave_to_run():
    def makes_claims(path):
        calls = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call))
        return any(getattr(call.func, "id", "") == "GrantedClaim" for call in calls)

    source = ROOT / "streams" / "callgate"
    holders = [path for path in source.rglob("*.py") if "_unspent" in path.read_text()]
    assert holders == [source / "client" / "guard.py"]
    assert [path for path in source.rglob("*.py") if makes_claims(path)] == holders
