"""How fast `verify` reads an export, and whether its memory grows with the file.

The ledger holds finished runs of four calls each, from a client that batches. Each figure is one new process's CPU
time, without its imports.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.fill import deployment, fill
from benchmarks.harness import figure, main
from callgate.audit.export import export
from callgate.client.connection import Connection
from callgate.records.exports import Selection

# VmHWM, because ru_maxrss starts at that of the parent process.
CHILD = """
import json, pathlib, sys, time
from callgate.verify.verifier import read_root_key, verify
start = time.process_time()
with open(sys.argv[1], "rb") as file:
    result = verify(file, read_root_key(pathlib.Path(sys.argv[2])), rederive=sys.argv[3] == "True")
seconds = time.process_time() - start
assert result.ok and result.rederivation.status != "partial", result
peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(json.dumps([result.valid_through[0].size / seconds, int(peak) / 1024]))
"""


def exported(folder, entries):
    home = deployment(folder)
    fill(home, entries, rate=100, lean=True, follow=True)
    with closing(Connection(home.credentials())) as connection:
        export(connection, home.path / "export", Selection(private=True))
    return home


def verified(home, rederive):
    """Entries a second, and MiB at most."""
    line = [sys.executable, "-c", CHILD, home.path / "export", home.root_public, str(rederive)]
    return json.loads(subprocess.check_output(line))


def measure(quick: bool) -> list[dict]:
    entries = 30_000 if quick else 500_000
    with tempfile.TemporaryDirectory() as folder:
        small, large = exported(Path(folder) / "small", entries // 5), exported(Path(folder) / "large", entries)
        (integrity, _), (again, memory), (_, less) = (
            verified(large, False),
            verified(large, True),
            verified(small, True),
        )
    return [
        figure("verify, integrity only", integrity, "entries/s", least=100_000),
        figure("verify, deciding again and rebuilding artifacts", again, "entries/s", least=15_000),
        figure(f"verify, memory for {entries:,} entries", memory, "MiB"),
        figure("verify, memory over that for a fifth as many", memory / less, "times", most=1.1),
    ]


if __name__ == "__main__":
    main(measure)
