"""`python -m tests.faults --faults 200`: see docs/faults.md."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.faults.checker import check
from tests.faults.nemesis import EMBEDDED, ON_KAFKA, plan
from tests.faults.rounds import play
from tests.faults.sabotage import SAFEGUARDS
from tests.faults.stage import Stage
from tests.support.cluster import LocalCluster

_SHOWN = 5


def on_kafka(folder, count, seed, without):
    with LocalCluster(3) as cluster:
        stage = Stage(folder, seed, cluster=cluster, without=without)
        return play(stage, plan(ON_KAFKA, count, random.Random(seed)), 3, tell=partial(print, file=sys.stderr))


def embedded(folder, count, seed, without):
    stage = Stage(folder, seed, without=without, mount=True)
    return play(stage, plan(EMBEDDED, count, random.Random(seed)), 1, tell=partial(print, file=sys.stderr))


def report(title, history, seconds):
    print(f"\n{title}, {seconds:.0f} s")
    kinds = Counter(f"  {note['name']}" for note in history.notes["fault"])
    first, *rest = history.figures().items()
    for name, figure in (first, *sorted(kinds.items()), *rest):
        print(f"  {name:<48}{figure:>8}")
    findings = check(history)
    for name, found in findings.items():
        print(f"FAIL {name}: {len(found)}", *found[:_SHOWN], sep="\n  ")
    print("" if findings else "Every check passed.", flush=True)
    return not findings


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description="Inject faults, and check what came of it.")
    parser.add_argument("--faults", type=int, default=200, help="how many; 35%% of them are embedded")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", choices=["kafka", "embedded"], help="inject them all on this log")
    parser.add_argument("--without", choices=SAFEGUARDS, action="append", default=[], help="take a safeguard out")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    local = {"kafka": 0, "embedded": options.faults, None: options.faults * 35 // 100}[options.only]
    folder, passed = Path(tempfile.mkdtemp(prefix="callgate-faults-")), True
    print(f"seed {options.seed}", flush=True)
    for title, run, count in (("embedded", embedded, local), ("kafka", on_kafka, options.faults - local)):
        if count > 0:
            began = time.monotonic()
            history = run(folder / title, count, options.seed, options.without)
            passed &= report(title, history, time.monotonic() - began)
    if not passed:
        sys.exit(f"The journals and the processes' logs are in {folder}")
    shutil.rmtree(folder)


main()
