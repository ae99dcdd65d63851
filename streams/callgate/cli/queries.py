"""`callgate runs`, `explain` and `tail`, which read the log."""

import shlex
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Credentials, Json, RunId, Scope, history_of, opened
from callgate.cli.output import compact, say, say_json, say_lines, table
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.audit.explain import Explanation
    from callgate.audit.history import History
    from callgate.authoring.regression import Regression

app = typer.Typer()


class Topic(StrEnum):
    events = "events"
    verdicts = "verdicts"
    ledger = "ledger"
    calls = "calls"
    artifacts = "artifacts"
    checkpoints = "checkpoints"


@app.command()
def runs(
    run: Annotated[str, typer.Argument(help="Show this run's calls and artifact.")] = "",
    limit: Annotated[int, typer.Option(min=1, help="How many runs, or calls of a run, to list.")] = 50,
    stats: Annotated[bool, typer.Option("--stats", help="Count how well all calls were governed instead.")] = False,
    scope: Scope = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """List the latest runs, or show one."""
    from callgate.audit.index import RunRow
    from callgate.audit.json_views import plain
    from callgate.records.times import rfc3339

    if run and stats:
        raise UsageError("--stats counts all runs: leave out the run's id, or narrow it with --scope")
    with opened(credentials) as gate, history_of(gate) as history:
        if stats:
            _show_stats(history, scope, as_json)
            return
        if run:
            _show_run(history, run, scope, limit, as_json)
            return
        condition, value = history.within(scope)
        rows = history.index.select(RunRow, f"{condition} ORDER BY started DESC LIMIT ?", value, limit)
    if as_json:
        say_json(plain(rows))
    elif rows:
        cells = [
            (
                r.id,
                r.scope,
                r.principal,
                rfc3339(r.started),
                r.calls,
                r.status or ("" if r.ended else "open"),
                r.verdict,
            )
            for r in rows
        ]
        table(["RUN", "SCOPE", "PRINCIPAL", "STARTED", "CALLS", "STATUS", "VERDICT"], cells)
    else:
        say("There are no runs yet.")


@app.command()
def explain(
    call: Annotated[str, typer.Argument(help="A call's or run's id, or a tool. Default: the latest refusal.")] = "",
    run: RunId = "",
    as_test: Annotated[bool, typer.Option("--as-test", help="Print a test of it, and a rule that stops it.")] = False,
    scope: Scope = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Say why a call was decided as it was: the rule, the values and the policy's version."""
    from callgate.audit.explain import explain

    with opened(credentials) as gate, history_of(gate) as history:
        explanation = explain(history, call, scope, run)
        if as_test:
            from callgate.authoring.regression import propose_regression

            _print_regression(propose_regression(history, explanation), as_json)
            return
    if as_json:
        say_json(explanation.plain())
    else:
        _print(explanation)


@app.command()
def tail(
    topic: Annotated[Topic, typer.Argument(help="What to print.")],
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many records of each partition.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    scope: Scope = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Print the last records of a topic, one a line."""
    from callgate.audit.tail import tail

    with opened(credentials, scope) as gate:
        for record in tail(gate.connection, topic.value, scope or gate.connection.credentials.scope, lines, follow):
            if as_json:
                say_json(record, one_line=True)
            else:
                skipped = ("deployment", "signer", "digest", "private", "policy", "horizon")
                say(*(f"{key}={compact(value, 300)}" for key, value in record.items() if value and key not in skipped))


def _show_run(history: "History", run: str, scope: str, limit: int, as_json: bool) -> None:
    from callgate.audit.index import CallRow
    from callgate.audit.json_views import plain

    row = history.find_run(run, scope)
    calls = history.index.select(CallRow, "scope = ? AND run = ? ORDER BY sequence LIMIT ?", row.scope, run, limit)
    artifact = history.artifact(row)
    if as_json:
        say_json(plain({"run": row, "calls": calls, "artifact": artifact}))
        return
    say(f"{row.id}: {row.principal} in {row.scope}, {row.calls} calls{', erased' if row.erased else ''}")
    table(["CALL", "TOOL", "STATE", "WHY"], [(call.id, call.tool, call.state, call.code) for call in calls])
    if artifact:
        say(f"{artifact.status} {artifact.verdict} ({artifact.enforcement}). {artifact.summary}")
    else:
        say("It has no artifact yet." if row.ended else "It is still open.")


def _show_stats(history: "History", scope: str, as_json: bool) -> None:
    from callgate.audit.json_views import plain
    from callgate.audit.stats import stats

    found = stats(history, scope)
    if as_json:
        say_json(plain(found))
    else:
        waits = found.time_to_approval
        times = f"median {waits.median:.1f} s, p95 {waits.p95:.1f} s; " if waits.approved else ""
        observed = f"; {found.not_enforced} observed and not enforced" if found.not_enforced else ""
        differs = f"; it stopped at a difference: {found.replay_difference}" if found.replay_difference else ""
        answers = f"{waits.approved} approved, {waits.rejected} rejected, {waits.expired} expired"
        rows = [
            ("writes with a verdict before dispatch", f"{found.verdict_before_dispatch}{observed}"),
            ("time to approval", times + answers),
            ("started calls with an unknown outcome", found.unknown_outcomes),
            ("entries that replay decides the same", f"{found.replayed}{differs}"),
            ("finished runs with complete evidence", found.evidence_complete),
        ]
        table(["WHAT", "FIGURE"], rows)
    if found.replay_difference:
        raise typer.Exit(1)


def _print_regression(regression: "Regression", as_json: bool) -> None:
    from callgate.audit.json_views import plain

    if as_json:
        say_json(plain(regression))
        return
    say(f"# Add to the cases beside {regression.policy}. It holds the run's real values.")
    say_lines(f"cases:\n{regression.test}")
    if regression.rule:
        say(f"# Add to {regression.policy}, and widen it to the mistake's whole kind.")
        say_lines(f"{regression.section}:\n{regression.rule}")
    if regression.remark:
        say("#", regression.remark)


def _print(explanation: "Explanation") -> None:
    from callgate.audit.json_views import plain
    from callgate.records.times import rfc3339

    if call := explanation.call:
        shown = plain(call)
        say(f"{call.tool} {call.id} is {call.state}")
        say(f"  run        {call.run} ({call.principal} in {call.scope})")
        say("  arguments ", compact(shown["args"], 2000) if call.args else "not kept: erased, unreadable or too large")
        if call.result:
            say("  result    ", compact(shown["result"], 2000))
        if call.rules:
            say("  rules     ", ", ".join(call.rules))
        if call.observed:
            say(f"  observed   not enforced; the verdict would have been {call.observed}")
    if policy := explanation.policy:
        file = policy.source.file if policy.source else "erased"
        say(f"  policy     {file}, version {policy.version} ({policy.digest.hex()[:12]})")
    about = {row.id: row for row in explanation.calls}
    for decoded in explanation.decoded_entries:
        entry, kind = decoded.entry, type(decoded.event).__name__
        moved = f", {entry.state}" if entry.state != "none" else ""
        by = f" by {entry.principal}" if entry.principal else ""
        say(f"  entry {entry.sequence:<4} {rfc3339(entry.time)} {kind}{by}: {entry.decision}{moved}")
        if not call and (row := about.get(getattr(decoded.event, "call", ""))):
            say(f"             call {row.id} of {row.tool}")
        if note := explanation.note(decoded):
            say("             note:", compact(note, 2000))
        for reason in decoded.reasons:
            say(f"             {reason.code}{f' ({reason.rule})' if reason.rule else ''}: {reason.message}")
            if reason.exception:
                say("To allow this case, add to the policy:")
                say_lines(reason.exception)
    if call and explanation.calls:
        others = ", ".join(f"{row.tool} ({row.code})" for row in explanation.calls)
        say(f"Also refused in this run: {others}. See why with: callgate explain {shlex.quote(call.run)}")
