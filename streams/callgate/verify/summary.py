"""The one line with which `verify` and `replay` say what they checked, and what they did not."""

from typing import Literal

from callgate.verify.decisions import DecisionCounts
from callgate.verify.outputs import OutputCounts

Status = Literal["ok", "partial", "drift", "failed", "not checked"]


def summarize(decisions: DecisionCounts, outputs: dict[str, OutputCounts], hidden: int = 0) -> tuple[Status, str]:
    """Sum up a check that found no difference. It is "ok" only if nothing was passed over."""
    checked = [f"{decisions.signatures} signatures", f"{decisions.decided} decisions"]
    if decisions.under_earlier_rules:
        checked[-1] += f" ({decisions.under_earlier_rules} under an earlier version's rules)"
    checked += [f"{counts.same + counts.reworded} {name}" for name, counts in outputs.items()]

    missed = [f"{each.count} entries ({why})" for why, each in decisions.skipped.items()]
    missed += [f"{hidden} entries (given only as hashes)"] if hidden else []
    missed += [f"{counts.not_rebuilt} {name} (not rebuilt)" for name, counts in outputs.items() if counts.not_rebuilt]
    line = f"checked {', '.join(checked)}; not checked: {', '.join(missed) or 'nothing'}"

    if not (drift := decisions.drift).count:
        return "partial" if missed else "ok", line
    return "drift", f"{line}; this version would treat {drift.count} differently, and stop {drift.would_stop} that ran"
