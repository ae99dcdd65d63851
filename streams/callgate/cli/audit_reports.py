"""What the audit commands print."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from callgate.audit.rederive import WHY_NOT, Tally
from callgate.audit.replay import Progress, Report
from callgate.cli.output import say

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


def say_replay(report: Report) -> None:
    if not report.ok:
        say(f"FAILED: {report.difference}")
        say(f"The {report.entries} entries that were read before that showed no other difference.")
        return
    say(f"OK: {report.entries} entries in {report.blocks} blocks; checkpoints matched: {report.checkpoints}.")
    say(f"  {report.decisions.decided} decided again, with the same result")
    _say_skipped(report.decisions)
    for topic in ("verdicts", "calls", "artifacts"):
        counts = getattr(report, topic)
        rest = {"expired": counts.expired, "not published yet": counts.unpublished, "not rebuilt": counts.not_rebuilt}
        others = "".join(f", {count} {what}" for what, count in rest.items() if count)
        say(f"  {topic}: {counts.same} rebuilt byte for byte{others}")


def _say_skipped(tally: Tally) -> None:
    for why, skipped in tally.skipped.items():
        named = " ".join(skipped.first[:_NAMED]) + (" ..." if skipped.count > _NAMED else "")
        say(f"  {skipped.count} not decided again ({why}: {WHY_NOT[why]}): {named}")
