"""`callgate assure`: judge runs that another runtime recorded."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Json
from callgate.cli.output import complain, say, say_json

if TYPE_CHECKING:
    from callgate.importers.assure import JudgedRecording

app = typer.Typer()


@app.command()
def assure(
    file: Annotated[Path, typer.Argument(help="TrueForge events, OpenAI chat messages or OpenTelemetry spans.")],
    contract: Annotated[Path, typer.Option(help="The contract to hold the run to.", show_default=False)],
    target: Annotated[str, typer.Option(help="What the run had to be about, such as an incident's id.")] = "",
    as_json: Json = False,
) -> None:
    """Judge a recorded run from another runtime against a contract."""
    from callgate.audit.json_views import plain
    from callgate.files import read_text
    from callgate.importers.assure import judge
    from callgate.importers.formats import read
    from callgate.policy.contracts import load_contract

    terms = load_contract(read_text(contract), str(contract))
    recordings = read(file)
    judged = [judge(recording, terms, target) for recording in recordings]
    # What was not read comes first, because the other problems often follow from it.
    unread = [problem for recording in recordings for problem in (*recording.unread, *recording.unread_results)]
    for problem in dict.fromkeys([*unread, *(problem for recording in recordings for problem in recording.problems)]):
        complain(str(problem))
    failed = sum(each.artifact.verdict == "FAIL" for each in judged)
    if as_json:
        artifacts = [plain(each.artifact) for each in judged]
        say_json(artifacts if len(artifacts) > 1 else artifacts[0])
    else:
        for each in judged:
            _show(each, in_full=len(judged) == 1)
        if len(judged) > 1:
            say(f"{failed} of {len(judged)} runs failed.")
        say("These calls were observed, not enforced.")
    raise typer.Exit(2 if unread else 1 if failed else 0)


def _show(judged: "JudgedRecording", in_full: bool) -> None:
    artifact = judged.artifact
    say(f"{artifact.verdict}  {artifact.run_id}  {artifact.summary}")
    checks = artifact.policy, artifact.execution, artifact.evidence, artifact.contract_verification
    findings = {(each.code, each.message, *each.entries): each for check in checks for each in check.details}
    for finding in findings.values():
        if in_full or finding.status != "PASS":
            lines = sorted({judged.lines[entry] for entry in finding.entries} - {0})
            where = f" (line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))})" if lines else ""
            say(f"  {finding.status}  {finding.code}  {finding.message}{where}")
