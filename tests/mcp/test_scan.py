"""Scanning configuration files. The commands and addresses here are only ever judged."""

import json
import shlex
import subprocess
import sys

import jsonschema
import pytest

from callgate.mcp.scan import scan, usual_files
from tests.support.programs import installed

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
RANDOM = "q8Zr" + "2mXv9Lk4Tn7Bw1Hs"
PROXY = "callgate proxy --policy p.yaml --"
SAMPLE = """{
  // "old": {"command": "bash", "args": ["-c", "x"]},
  "servers": {
    "files": {
      "command": "npx", /* as in the
      README */
      "args": [
        "-y",
        "files-server", // latest
        "a//b,]",
      ],
      "env": {"GITHUB_TOKEN": "TOKEN_VALUE",},
    },
    "remote": {"type": "http", "url": "http://mcp.example.com/mcp"},
  },
}
""".replace("TOKEN_VALUE", TOKEN)
EXPECTED = [(4, "unguarded"), (9, "unpinned-package"), (12, "inline-credential"), (14, "plain-http"), (14, "unguarded")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mcp.json"


def findings(file, entry, **options):
    if isinstance(entry, str):
        command, *args = shlex.split(entry)
        entry = {"command": command, "args": args}
    file.write_text(json.dumps({"mcpServers": {"s": entry}}))
    report = scan([file], **options)
    assert (report.servers, report.errors) == (1, [])
    return report.findings


def rules(file, entry, **options):
    return {finding.rule for finding in findings(file, entry, **options)}


def command(file, *args, status):
    run = [sys.executable, "-m", "callgate", "scan", *args]
    done = subprocess.run(run, cwd=file.parent, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert TOKEN not in done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("template", "loose", "fixed"),
    [
        ("npx -y {} /srv", "@scope/server", "@scope/server@1.2.3"),
        ("npx --registry https://r.example -y {}", "server@latest", "server@1.2.3-beta.1"),
        ("npx -p {} serve", "server@^1.2.3", "./local"),
        ("npx --package={} serve", "server@1", "server@2026.8.31"),
        ("npx {}", "github:owner/server#main", "github:owner/server#" + "ab12" * 10),
        ("npx {}", "tsx server.ts", "--no-install tsx server.ts"),
        ("pnpm --silent dlx {}", "server", "server@1.0.0"),
        ("npm exec -y -- {}", "server", "server@1.0.0"),
        (r"'C:\Program Files\nodejs\npx.cmd' {}", "server", "server@1.0.0"),
        ("cmd /c npx -y {} 'C:/Program Files (x86)'", "server", "server@1.0.0"),
        ("/usr/bin/env -u X A=b bunx {}", "server", "server@1.0.0"),
        ("uvx --python 3.12 {}", "server>=1", "server[cli]==1.2"),
        ("uvx {}", "server@latest", "server@1.2.0"),
        ("uvx --from {} serve", "server==1.*", "server==1.0"),
        ("uvx --with {} server==1.0", "extra", "extra==2.0"),
        ("uv --directory /srv run {} server.py", "--with mcp", "--with mcp==2.4.1"),
        (
            "python3 -m pipx run --spec {} serve",
            "git+https://git.example/s",
            "git+https://git.example/s@" + "ab12" * 10,
        ),
        ("docker run -i --rm -e A -v /a:/b --name n {} stdio", "org/server:1.2", "org/server@sha256:" + "ab12" * 16),
        ("deno run -A {}", "jsr:@scope/server", "jsr:@scope/server@1.0.0"),
        ("go run {}", "git.example/server@latest", "./cmd/server"),
    ],
)
def test_a_package_is_pinned_with_or_without_the_proxy(file, template, loose, fixed):
    assert rules(file, template.format(loose)) == {"unguarded", "unpinned-package"}
    assert rules(file, f"{PROXY} {template.format(loose)}") == {"unpinned-package"}
    assert rules(file, f"{PROXY} {template.format(fixed)}") == set()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bash -lc 'cd /srv && npx server'", {"shell-command", "unpinned-package"}),
        ('sh -c "echo \'unclosed"', {"shell-command"}),
        ("cmd.exe /C 'server & other'", {"shell-command"}),
        ("pwsh -NoProfile -EncodedCommand AAAA", {"shell-command"}),
        ("node -e 'start()'", {"shell-command"}),
        ("python -c 'start()'", {"shell-command"}),
        ("python server.py -c config.toml", set()),
        ("node server.js -p 3000", set()),
        ("bash start.sh", set()),
        ("mcp-remote http://mcp.example.com/sse", {"plain-http"}),
        ("server --url=HTTP://localhost@10.0.0.5:8080", {"plain-http"}),
        ("server http://localhost:3000 http://[::1]:80 https://mcp.example.com", set()),
    ],
)
def test_what_is_behind_the_proxy(file, line, expected):
    assert rules(file, f"{PROXY} {line}") == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (f"/opt/venv/bin/{PROXY} server", set()),
        (f"python -m {PROXY} server", set()),
        (f"uv run {PROXY} server", set()),
        (f"uvx {PROXY} server", {"unpinned-package"}),
        ("callgate self-check", set()),
        ("callgate proxy --policy p.yaml --url http://mcp.example.com", {"plain-http"}),
        ("callgate proxy --policy p.yaml --as=bot npx server", {"unpinned-package"}),
        ("server callgate proxy", {"unguarded"}),
        ("sh -c 'callgate proxy --help; server'", {"shell-command", "unguarded"}),
        ({"command": "npx -y @scope/server"}, {"unguarded", "unpinned-package"}),
        ({"command": "start | sh"}, {"unguarded", "shell-command"}),
        ({"url": "http://127.0.0.1:9000/mcp"}, {"unguarded"}),
        ({"url": "https://gate.example/mcp/"}, set()),
        ({"command": ["npx"]}, {"bad-entry"}),
        ({"args": []}, {"bad-entry"}),
        (None, {"bad-entry"}),
        ({"command": "server", "env": {"A": "a" * 300_000}}, {"bad-entry"}),
        ("env " * 20 + "server", {"bad-entry"}),
    ],
)
def test_only_the_proxy_counts_as_the_proxy(file, entry, expected):
    assert rules(file, entry, proxies=["https://gate.example/mcp"]) == expected


@pytest.mark.parametrize(
    ("secret", "holder"),
    [
        (TOKEN, lambda value: {"env": {"ANY": value}}),
        (RANDOM, lambda value: {"env": {"SERVICE_API_KEY": value}}),
        ("hunter" + "2", lambda value: {"env": {"DB_PASSWORD": value}}),
        ("3f2b8c1e-9d4a-4b7f" + "-8e21-5c6d7e8f9a0b", lambda value: {"env": {"HEROKU_API_KEY": value}}),
        (RANDOM, lambda value: {"headers": {"Authorization": f"Bearer {value}"}}),
        (RANDOM, lambda value: {"args": ["server", "--header", f"Authorization: Bearer {value}"]}),
        (RANDOM, lambda value: {"args": ["server", "--api-key", value]}),
        (RANDOM, lambda value: {"args": ["server", f"--token={value}"]}),
        (RANDOM, lambda value: {"args": ["server", f"postgresql://app:{value}@db.example/main"]}),
        (RANDOM, lambda value: {"url": f"http://mcp.example.com/mcp?api_key={value}"}),
        (TOKEN, lambda value: {"args": [f"git+https://{value}@git.example/server"]}),
        (RANDOM, lambda value: {"args": [value], "env": {"API_KEY": value}}),
    ],
)
def test_a_credential_is_found_and_never_shown(file, secret, holder):
    found = findings(file, {"command": "npx"} | holder(secret))
    assert "inline-credential" in {finding.rule for finding in found}
    assert secret[-6:] not in repr(found)
    for reference in ("${API_KEY}", "${input:key}", "YOUR_KEY_HERE"):
        assert "inline-credential" not in rules(file, {"command": "npx"} | holder(reference))


def test_settings_are_not_credentials(file):
    env = {"GOOGLE_APPLICATION_CREDENTIALS": "/home/a/key.json", "API_KEY": "op://vault/item/key", "MAX_TOKEN": "4096"}
    env |= {"CALLGATE_CREDENTIALS": "bot.json", "USE_TOKEN": "true", "PASSWORD": "", "PORT": 80, "ODD": "\ud800"}
    assert rules(file, {"command": "server", "args": ["--no-password", "serve"], "env": env}) == {"unguarded"}


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_reads_as_its_editor_reads_it(file, start, ending):
    file.write_bytes((start + SAMPLE.replace("\n", ending)).encode())
    assert [(finding.line, finding.rule) for finding in scan([file]).findings] == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": HERE}',
        '{"mcpServers": {"gone": {"command": "x"}}, "mcpServers": HERE}',
        '{"editor.rulers": [80, [1]], "mcp": {"servers": HERE}}',
        '{"settings": {"mcp": {"servers": HERE}}}',
        '{"projects": {"/srv/a": {"mcpServers": HERE}, "/srv/b": {"mcpServers": {}}}}',
        "HERE",
    ],
)
def test_each_clients_layout(file, text):
    file.write_text(text.replace("HERE", '{\n"s\\u00e9": {"command": "server"}}'))
    assert [(finding.line, finding.server) for finding in scan([file]).findings] == [(2, "s\u00e9")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1\n"b": 2}', "mcp.json:3: it is not JSON"),
        (b'{"a": [,]}', "not JSON"),
        (b"{} /* open", "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "nested deeper"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b" " * (2**24 + 1), "larger than 16 MiB"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_says_why(file, content, message):
    file.write_bytes(content)
    [error] = scan([file]).errors
    assert message in error


def test_the_usual_places(tmp_path, monkeypatch):
    names = [
        "project/.mcp.json",
        "project/.vscode/mcp.json",
        ".claude.json",
        ".cursor/mcp.json",
        ".aws/amazonq/mcp.json",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "project")
    assert [file.absolute() for file in usual_files()] == [tmp_path / name for name in names]


def test_text_json_and_sarif(file):
    file.write_text(SAMPLE.replace('"remote"', r'"\u001b[2J{0}"'))
    text = command(file, "mcp.json", status=1).stdout
    assert "mcp.json:9: warning unpinned-package: files: files-server is not pinned" in text
    assert "\x1b" not in text

    report = json.loads(command(file, "mcp.json", "--json", status=1).stdout)
    assert [(finding["line"], finding["rule"]) for finding in report["findings"]] == EXPECTED

    sarif = json.loads(command(file, "mcp.json", "missing.json", "--sarif", status=2).stdout)
    [run] = sarif["runs"]
    places = [(result["locations"][0]["physicalLocation"], result["ruleId"]) for result in run["results"]]
    assert [(place["region"]["startLine"], rule) for place, rule in places] == EXPECTED
    assert places[0][0]["artifactLocation"] == {"uri": "mcp.json"}
    assert run["invocations"][0]["executionSuccessful"] is False
    jsonschema.validate(sarif, json.loads(installed("sarif/schema.json").read_text(encoding="utf-8")))


def test_nothing_is_started_and_a_clean_file_passes(file):
    marker = file.parent / "started"
    assert rules(file, f"touch {marker}") == {"unguarded"}
    assert rules(file, f"{PROXY} touch {marker}") == set()
    assert command(file, "mcp.json", status=0).stdout == "0 findings for 1 server in 1 file.\n"
    assert not marker.exists()
