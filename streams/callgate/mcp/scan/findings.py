"""The rules of a scan, and its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

Level = Literal["error", "warning"]


class ScanRule(NamedTuple):
    level: Level
    title: str
    fix: str


RULES = {
    "shell-command": ScanRule("error", "A shell or inline code starts a server", "Name the program and its arguments."),
    "unpinned-package": ScanRule(
        "warning", "A package can change between starts", "Give an exact version, a commit or an image's digest."
    ),
    "inline-credential": ScanRule(
        "error", "A credential is written in the file", "Replace it at its issuer, and read it from the environment."
    ),
    "plain-http": ScanRule("error", "A server is reached without TLS", "Use an https:// address."),
    "unguarded": ScanRule(
        "warning",
        "A server is not behind callgate proxy",
        "Start it with `callgate proxy --policy FILE`, then `-- COMMAND` or `--url URL`.",
    ),
    "bad-entry": ScanRule(
        "warning", "A server's entry cannot be inspected", "Give it a command with args, or a url, and scan again."
    ),
    "hidden-instruction": ScanRule(
        "error", "A tool's definition speaks to the model behind the user's back", "Read it before using the server."
    ),
    "contradicting-hint": ScanRule(
        "warning", "A tool's hint contradicts the tool", "Set the tool's `effect` in the policy by what it does."
    ),
    "not-listed": ScanRule("warning", "A server's tools were not inspected", "Make the server start, and scan again."),
}


@dataclass(frozen=True)
class ScanFinding:
    """One rule that a server breaks. No field holds a credential."""

    file: str
    line: int
    level: Level
    rule: str
    server: str
    message: str


@dataclass
class ScanReport:
    files: list[str] = field(default_factory=list)
    servers: int = 0
    findings: list[ScanFinding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # files, and parts of files, that could not be read

    @property
    def is_complete(self) -> bool:
        """Whether every file and every server's entry was read."""
        return not self.errors and all(finding.rule != "bad-entry" for finding in self.findings)

    def sarif(self) -> dict[str, Any]:
        rules = [
            {
                "id": name,
                "shortDescription": {"text": f"{rule.title}."},
                "help": {"text": rule.fix},
                "defaultConfiguration": {"level": rule.level},
            }
            for name, rule in RULES.items()
        ]
        notifications = [{"level": "error", "message": _message(error)} for error in dict.fromkeys(self.errors)]
        run = {
            "tool": {"driver": {"name": "callgate", "rules": rules}},
            "invocations": [{"executionSuccessful": self.is_complete, "toolExecutionNotifications": notifications}],
            "results": list(map(_result, self.findings)),
        }
        return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: ScanFinding) -> dict[str, Any]:
    # Code scanning services match a relative path to the repository's file.
    path, here = Path(finding.file).absolute(), Path.cwd()
    uri = quote(bytes(path.relative_to(here)).replace(b"\\", b"/")) if path.is_relative_to(here) else path.as_uri()
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.level,
        "message": _message(f"{finding.server}: {finding.message}"),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}}}],
    }


def _message(text: str) -> dict[str, str]:
    """Escape a text for SARIF, which reads brackets as a link and braces as a placeholder."""
    return {"text": text.translate({ord(c): f"\\{c}" for c in "\\[]"} | {ord(c): c * 2 for c in "{}"})}
