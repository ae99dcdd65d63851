"""Auditing: `replay`, `checkpoint`, `export`, `verify`, `receipt` and `erase`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.options import Credentials, Json, RunId, Scope, history_of, opened, parse_time
from callgate.cli.output import say, say_json
from callgate.errors import UsageError

app = typer.Typer()

_MAX_RECEIPT = 8 * 1024 * 1024


class ReceiptFormat(StrEnum):
    c2sp = "c2sp"
    ccs = "ccs"


@app.command()
def replay(credentials: Credentials = None, as_json: Json = False) -> None:
    """Check the log's chain, decide every event again, and rebuild verdicts, calls and artifacts."""
    from callgate.audit.json_views import plain
    from callgate.audit.replay import replay
    from callgate.cli import audit_reports as reports

    with opened(credentials) as gate, reports.progress("Replaying") as advance:
        report = replay(gate.connection, advance)
    if as_json:
        say_json({"ok": report.ok, **plain(report)})
    else:
        reports.say_replay(report)
    raise typer.Exit(0 if report.ok else 1)


@app.command()
def checkpoint(
    file: Annotated[Path | None, typer.Argument(help="Where to save the heads. Default: print them.")] = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Save the ledger's signed heads, to keep where its operator cannot change them.

    If the file exists, it is replaced only if the ledger still extends the heads in it.
    """
    from callgate.audit.checkpoints import current_heads
    from callgate.audit.json_views import plain
    from callgate.client.credentials import write_secret
    from callgate.verify.saved_heads import read_heads

    earlier = read_heads(file) if file and file.exists() else None
    with opened(credentials) as gate:
        saved = current_heads(gate.connection, earlier)
        heads = list(saved.opened(gate.connection.trust).values())
    if file is None:
        print(saved.text().decode(), end="")
        return
    write_secret(file, saved.text(), overwrite=True)
    if as_json:
        say_json({"file": str(file), "extends_earlier": bool(earlier), "heads": plain(heads)})
    else:
        also = ", which extend the ones that were there" if earlier else ""
        say(f"Saved heads over {sum(head.size for head in heads)} entries to {file}{also}.")


@app.command()
def export(
    file: Path,
    private: Annotated[bool, typer.Option(help="Include values and policies, so calls can be decided again.")] = False,
    scope: Scope = "",
    run: Annotated[str, typer.Option(help="Only this run and its children have their values.")] = "",
    since: Annotated[str, typer.Option(help="A time in UTC, such as 2026-03-01, or how long ago, such as 7d.")] = "",
    until: Annotated[str, typer.Option(help="Likewise. A date means the start of that day.")] = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Write the ledger to one file that anyone with root.pub can verify."""
    from callgate.audit.export import export
    from callgate.audit.json_views import plain
    from callgate.cli.audit_reports import progress
    from callgate.records.exports import Selection

    start, end = parse_time(since), parse_time(until)
    if until and end <= start:
        raise UsageError("--until must be later than --since")
    with opened(credentials) as gate, progress("Exporting") as advance:
        if run or scope:
            with history_of(gate) as history:
                history.within(scope)
                scope = history.find_run(run, scope).scope if run else scope
                if not history.index.query("SELECT 1 FROM entries WHERE scope = ? LIMIT 1", scope):
                    raise UsageError(f"the ledger has nothing of a scope {scope}: check its name")
        counts = export(gate.connection, file, Selection(scope, run, start, end, private), advance)
    if as_json:
        say_json({"file": str(file), **plain(counts)})
        return
    say(f"Wrote {file}: {counts.entries} entries, {counts.with_values} with values, {counts.hashed} only as hashes.")
    if counts.unsigned:
        say(f"The last {counts.unsigned} entries are left out: no checkpoint covers them. Is the worker running?")
    if not private:
        say("It holds no values, so its calls cannot be decided again. Add --private for that.")
    say(f"Check it with: callgate verify {file} --key root.pub")


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An export or a receipt.")],
    key: Annotated[Path, typer.Option(help="The deployment's root.pub, from a source that you trust.")],
    head: Annotated[Path | None, typer.Option(help="Heads saved by `callgate checkpoint`.")] = None,
    show: Annotated[str, typer.Option(help="Tell the story of this call, or of this run's or tool's calls.")] = "",
    listing: Annotated[bool, typer.Option("--list", help="List every call.")] = False,
    policy: Annotated[str, typer.Option(help="Print the policy with this digest, as --show gives it.")] = "",
    integrity_only: Annotated[bool, typer.Option("--integrity-only", help="Decide nothing again: faster.")] = False,
    as_json: Json = False,
) -> None:
    """Verify an export or a receipt, offline."""
    from callgate.cli import audit_reports as reports
    from callgate.proof.receipts import HEADER
    from callgate.verify.call_reports import CallReports
    from callgate.verify.saved_heads import read_heads
    from callgate.verify.verifier import read_root_key, verify

    root_key, heads = read_root_key(key), read_heads(head) if head else None
    call_reports = CallReports(show) if show or listing or policy else None
    if call_reports and integrity_only:
        raise UsageError("--show, --list and --policy read every entry: leave out --integrity-only")
    if policy and (show or listing):
        raise UsageError("--policy prints only the policy: leave out --show and --list")
    with file.open("rb") as source:
        if HEADER.strip().encode() in source.peek()[: len(HEADER) + 3]:
            text = source.read(_MAX_RECEIPT).decode(errors="replace")
            raise typer.Exit(0 if reports.say_receipt(text, root_key, heads, as_json) else 1)
        with reports.progress("Verifying", file.stat().st_size) as advance:
            result = verify(
                source, root_key, heads, rederive=not integrity_only, call_reports=call_reports, progress=advance
            )
    if call_reports and policy and result.status != "failed":
        found = [text for digest, text in call_reports.sources.items() if digest.hex().startswith(policy.lower())]
        if len(found) != 1:
            raise UsageError(
                f"the export has no one policy {policy}: copy a digest from --list"
                if call_reports.sources
                else "the export has no policy that decided a call: ask for one with --private"
            )
        say_json({"text": found[0].text, "files": found[0].files}) if as_json else reports.say_policy(found[0])
        return
    calls = list(call_reports.calls.values()) if call_reports and result.status != "failed" else None
    reports.say_verification(result, calls, bool(show), as_json)
    if show and calls == []:
        raise UsageError(f"the export has no call, run or tool {show}: --list shows what it has")
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def receipt(
    call: str,
    form: Annotated[ReceiptFormat, typer.Option("--format")] = ReceiptFormat.c2sp,
    entry: Annotated[int | None, typer.Option(help="Another of its entries than the one that decided it.")] = None,
    run: RunId = "",
    scope: Scope = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Print proof of what was decided about one call. It holds no values."""
    import sys

    from callgate.audit.ccs import ccs_receipt
    from callgate.audit.receipts import receipt

    if form is ReceiptFormat.ccs and entry is not None:
        raise UsageError("a CCS receipt is always of the decision: leave out --entry")
    with opened(credentials) as gate, history_of(gate) as history:
        row = history.find_call(call, scope, run)
        if form is ReceiptFormat.ccs:
            say_json(ccs_receipt(history, row))
        elif as_json:
            say_json({"receipt": receipt(history, row, entry)})
        else:
            sys.stdout.buffer.write(receipt(history, row, entry).encode())


@app.command()
def erase(run: str, scope: Scope = "", credentials: Credentials = None, as_json: Json = False) -> None:
    """Delete the values of a finished run and its children, for good. History still verifies."""
    from callgate.audit.erase import erase
    from callgate.audit.json_views import plain
    from callgate.records.times import rfc3339

    with opened(credentials) as gate, history_of(gate) as history:
        erased = erase(history, run, scope)
    lingering = {topic: rfc3339(time) for topic, time in erased.lingering.items()}
    if as_json:
        say_json(plain(erased) | {"lingering": lingering})
        return
    say(f"{'Erased' if erased.keys else 'Nothing was left to erase of'} {', '.join(reversed(erased.runs))}.")
    for topic, time in lingering.items():
        what = "the deleted keys" if topic == "keys" else "the values"
        how = "compacts it" if topic == "keys" else "lets them expire"
        say(f"The topic {topic} holds {what} until Kafka {how}, by about {time}.")
    say("Exports and backups that were made earlier are not changed.")
