"""Timing, and the rows that every benchmark reports."""

import os
import sys
import time
from pathlib import Path


def percentile(samples, share):
    ordered = sorted(samples)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def timings(work, inputs):
    """Microseconds for each input, timed from outside."""
    clock, samples = time.perf_counter_ns, []
    for each in inputs:
        start = clock()
        work(each)
        samples.append((clock() - start) / 1000)
    return samples


def median(work, inputs):
    return percentile(timings(work, inputs), 0.5)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def figure(what, ours, unit, most=None, least=None):
    target = f"at most {most:,}" if most else f"at least {least:,}" if least else ""
    met = ours <= most if most else ours >= least if least else None
    return {"what": what, "ours": ours, "unit": unit, "target": target, "met": met}


def against(what, ours, unit, peer, theirs, times=None, within=None):
    """`times`: we must be that much faster. `within`: we may take that much longer."""
    ratio = ours / theirs if within or unit.endswith("/s") else theirs / ours
    target = f"within {within}x" if within else f"{times}x as fast" if times else ""
    met = ratio <= within if within else ratio >= times if times else None
    return figure(what, ours, unit) | {"peer": peer, "theirs": theirs, "ratio": ratio, "target": target, "met": met}


def number(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(rows):
    lines = ["| What | callgate | Beside | Ratio | Target | Met |", "|---|---|---|---|---|---|"]
    for row in rows:
        beside = f"{row['peer']}: {number(row['theirs'])} {row['unit']}" if row.get("peer") else ""
        ratio = f"{row['ratio']:.2f}x" if row.get("ratio") else ""
        met = {True: "yes", False: "**missed**", None: ""}[row.get("met")]
        cells = [row["what"], f"{number(row['ours'])} {row['unit']}", beside, ratio, row["target"], met]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def main(measure):
    print(markdown(measure("--quick" in sys.argv)))
