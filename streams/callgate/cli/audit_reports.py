"""What the audit commands print."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from callgate.audit.json_views import plain, plain_entry
from callgate.cli.output import compact, say, say_json, say_lines, table
from callgate.policy.rulings import PolicySource
from callgate.records.times import rfc3339
from callgate.verify.call_reports import CallReport
from callgate.verify.decisions import SKIP_REASONS, DecisionCounts, Progress
from callgate.verify.drift import Drift
from callgate.verify.receipts import BadReceipt, check
from callgate.verify.report import Verification, requests
from callgate.verify.saved_heads import SavedHeads

if TYPE_CHECKING:  # `verify` must not load a log or a client, and `replay` needs both
    from callgate.audit.replay import ReplayReport

_NAMED = 8


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Progress]:
    """A bar on a terminal, which counts entries where there is no total."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    done = bars.TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f} entries")
    with bars.Progress(what, bars.BarColumn(), done, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(what, total=total)
        yield lambda amount: bar.advance(task, amount)


def say_replay(report: "ReplayReport") -> None:
    say(f"{report.status.upper()}: {report.summary}")
    if report.difference:
        say(f"The {report.entries} entries that were read before that showed no other difference.")
        return
    say(f"  {report.entries} entries in {report.blocks} blocks; checkpoints matched: {report.checkpoints}")
    say(f"  {report.decisions.decided} decided again, with the same result")
    _say_skipped(report.decisions)
    _say_drift(report.decisions.drift)
    for topic in ("verdicts", "calls", "artifacts"):
        counts = getattr(report, topic)
        rest = {"expired": counts.expired, "not published yet": counts.unpublished, "not rebuilt": counts.not_rebuilt}
        rest["in other words"] = counts.reworded
        others = "".join(f", {count} {what}" for what, count in rest.items() if count)
        say(f"  {topic}: {counts.same} rebuilt byte for byte{others}")


def say_verification(result: Verification, calls: list[CallReport] | None, in_full: bool, as_json: bool) -> None:
    if as_json:
        told = {} if calls is None else {"calls": plain(calls)}
        say_json({"ok": result.ok, **plain(result), "ask_for": list(requests(result)), **told})
        return
    say(f"{result.status.upper()}: {result.summary}")
    aspects = {"Integrity": result.integrity, "Completeness": result.completeness, "Re-derivation": result.rederivation}
    for name, aspect in aspects.items():
        say(f"{name + ':':15}{aspect.status.upper()}{f' - {aspect.detail}' if aspect.detail else ''}")
    if result.status != "failed":
        _say_extent(result)
    for request in requests(result):
        say(f"Ask for {request}.")
    if calls and in_full:
        for report in calls:
            _say_call(report)
    elif calls:
        say()
        rows = [
            (each.call, each.run, each.tool, each.state, each.executions, ",".join(each.approved_by), _version(each))
            for each in calls
        ]
        table(["CALL", "RUN", "TOOL", "STATE", "STARTED", "APPROVED BY", "POLICY"], rows)


def say_policy(source: PolicySource) -> None:
    say_lines(source.text.replace("\r\n", "\n").rstrip("\n"))
    for name, text in source.files.items():
        say(f"--- # {name}")
        say_lines(text.replace("\r\n", "\n").rstrip("\n"))


def _say_extent(result: Verification) -> None:
    _say_skipped(result.decisions)
    _say_drift(result.decisions.drift)
    if "partial" in (result.completeness.status, result.rederivation.status):
        say("PARTIAL is no finding: nothing was wrong in what could be checked, and the file cannot show the rest.")
    if result.artifacts.unpublished:
        say(f"  {result.artifacts.unpublished} artifacts had not been published yet")
    chosen = result.selection
    bounds = {"scope": chosen.scope, "run": chosen.run}
    bounds |= {"since": rfc3339(chosen.since)} if chosen.since else {}
    bounds |= {"until": rfc3339(chosen.until)} if chosen.until else {}
    part = ", ".join(f"{name} {value}" for name, value in bounds.items() if value) or "the whole ledger"
    say(f"Exported by {result.exporter}: {part}, {'with' if chosen.private else 'without'} private parts.")
    for each in result.valid_through:
        extent = f"valid through entry {each.size - 1}, of {rfc3339(each.time)}" if each.size else "empty"
        saved = "" if each.saved_head is None else f", and extends the saved head of {each.saved_head} entries"
        say(f"Partition {each.partition} is {extent}{saved}.")
    if any(each.saved_head is None for each in result.valid_through):
        say("Not checked: whether the ledger goes on, or another history was signed too.")


def say_receipt(text: str, root_key: bytes, heads: SavedHeads | None, as_json: bool) -> bool:
    """Check a receipt, print the result, and return whether it is valid."""
    try:
        receipt = check(text, root_key, heads)
    except BadReceipt as fault:
        say_json({"ok": False, "problem": str(fault)}) if as_json else say(f"FAILED: {fault}")
        return False
    proven, entry, event = receipt.proven, receipt.decoded.entry, receipt.decoded.event
    if as_json:
        tree = {"partition": proven.partition, "size": proven.size, "root": proven.root.hex()}
        shown = {name: value for name, value in plain_entry(receipt.decoded).items() if name != "erased"}
        say_json({"ok": True, **tree, "verifier_key": proven.verifier_key, "entry": shown})
        return True
    say(f"OK: entry {proven.index} is in partition {proven.partition}, which is valid through {proven.size - 1}.")
    what = " ".join(filter(None, [type(event).__name__, getattr(event, "tool", "")]))
    say(f"  {what} by {entry.principal or 'the gate'} at {rfc3339(entry.time)}: {entry.decision}")
    say(f"  call {entry.call} of run {receipt.decoded.run} was then {entry.state}; policy {entry.policy.hex()}")
    say(f"Not checked: the call's other entries{'' if heads else ', and whether the gate key was since revoked'}.")
    return True


def _version(report: CallReport) -> str:
    policy = report.policy
    return f"{policy.name} version {policy.version} ({policy.digest.hex()[:12]})".strip() if policy else "none"


def _say_call(report: CallReport) -> None:
    policy, shown = report.policy, plain(report)
    applied = f", applied by {policy.applied_by} at {rfc3339(policy.applied)}" if policy else ""
    times = {0: "never", 1: "exactly once"}.get(report.executions, f"{report.executions} times")
    outcome, held = report.assurance, any(step.state == "held" for step in report.steps)
    say()
    say(f"{report.tool} {report.call}, by {report.principal} in run {report.run} ({report.scope})")
    say("  arguments  ", compact(shown["args"], 2000) if report.args else "not in this export")
    say("  policy     ", _version(report) + applied)
    say("  rules      ", ", ".join(report.rules) or "none")
    say(
        "  approved by",
        ", ".join(report.approved_by) or ("nobody" if held else "nobody: it was never held for approval"),
    )
    if report.rejected_by:
        say("  rejected by", ", ".join(report.rejected_by))
    say("  started    ", f"{times}; state: {report.state}")
    if outcome.verdict:
        why = f": {'; '.join(outcome.reasons)}" if outcome.reasons else ""
        say("  whole run  ", outcome.verdict + ("" if outcome.rebuilt else " (as published; not rebuilt)") + why)
    for step, values in zip(report.steps, shown["steps"], strict=True):
        parts = [step.decision, "" if step.state == "none" else step.state, step.code]
        if step.payload and step.payload != report.args:
            parts.append(compact(values["payload"], 200))
        if step.not_decided_again:
            parts.append(f"[not decided again: {step.not_decided_again}]")
        say(
            f"  entry {step.entry:<5} {rfc3339(step.time)} {step.kind} by {step.by or 'the gate'}:",
            *filter(None, parts),
        )


def _say_drift(drift: Drift) -> None:
    for each in drift.entries:
        what = " ".join(filter(None, [each.tool, each.call and f"call {each.call}", each.run and f"in run {each.run}"]))
        stop = " WOULD HAVE BEEN STOPPED" if each.would_stop else ""
        outcomes = f"{each.recorded} by {each.version}; today {each.today}"
        say(f"  drift at {each.partition}:{each.entry} {what}: {outcomes}{stop}")
    if drift.count > len(drift.entries):
        say(f"  drift in {drift.count - len(drift.entries)} more entries")


def _say_skipped(tally: DecisionCounts) -> None:
    for why, skipped in tally.skipped.items():
        named = " ".join(skipped.first[:_NAMED]) + (" ..." if skipped.count > _NAMED else "")
        say(f"  {skipped.count} not checked in full ({why}: {SKIP_REASONS[why]}), as partition:entry {named}")
