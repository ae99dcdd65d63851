"""Every benchmark: `python -m benchmarks [--quick] [--publish] [NAME...]`.

Each runs in a process of its own and leaves its rows in benchmarks/results/. With --publish, the rows that are
there replace the tables and the plot of docs/performance.md.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import markdown

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "performance.md"
NAMES = (
    *("decisions", "kafka", "embedded", "proxy", "adapters", "console", "wide"),
    *("checks", "assurance", "verify", "agentdojo", "memory", "takeover", "restart"),
)


def run(name, quick):
    path = RESULTS / f"{name}.json"
    code = f"import json, sys, benchmarks.{name} as b; json.dump(b.measure({quick}), open(sys.argv[1], 'w'))"
    subprocess.run([sys.executable, "-c", code, path], cwd=ROOT, check=True, stdout=sys.stderr)
    print(f"\n## {name}\n\n{markdown(json.loads(path.read_text()))}", flush=True)


def publish(results):
    text = PAGE.read_text()
    for name, rows in results.items():
        table = f"<!-- {name} -->\n{markdown(rows)}\n<!-- end -->"
        text = re.sub(rf"<!-- {name} -->.*?<!-- end -->", lambda _, table=table: table, text, flags=re.DOTALL)
    PAGE.write_text(text)
    plot([row for name in ("decisions", "kafka") for row in results[name] if row["target"].endswith("as fast")])


def plot(rows):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.45 * len(rows) + 1), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row["ratio"] for row in rows], color=["#2a7f62" if row["met"] else "#c2542d" for row in rows])
    targets = [float(row["target"].split("x")[0]) for row in rows]
    axes.scatter(targets, places, marker="|", s=350, c="black", label="target")
    for partition_ref, row, target in zip(places, rows, targets, strict=True):
        axes.text(1.1 * max(row["ratio"], target), partition_ref, f"{row['ratio']:,.1f}x", va="center")
    axes.set_yticks(places, [f"{row['what']}\nbeside {row['peer']}" for row in rows], fontsize=8)
    axes.set(xscale="log", xlim=(0.5, 3 * max(row["ratio"] for row in rows)), xlabel="times as fast as the peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    RESULTS.mkdir(exist_ok=True)
    named = [word for word in sys.argv[1:] if not word.startswith("--")]
    for each in named or (() if "--publish" in sys.argv else NAMES):
        run(each, "--quick" in sys.argv)
    found = {name: json.loads(path.read_text()) for name in NAMES if (path := RESULTS / f"{name}.json").exists()}
    (RESULTS / "all.json").write_text(json.dumps(found, indent=1))
    if "--publish" in sys.argv:
        publish(found)
