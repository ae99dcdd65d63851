"""`python -m tests.fuzz [--seconds N] [target...]`: see docs/faults.md."""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz import targets
from tests.fuzz.mutation import mutate


def fuzz(name, folder, seconds):
    """libFuzzer ends the process, so each target has one of its own."""
    import atheris

    with atheris.instrument_imports(include=["callgate"], enable_loader_override=False):
        target = targets()[name]
    corpus = folder / name
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(seed)

    def either(data, most, seed):
        return mutate(data, random.Random(seed))[:most] if seed % 3 else atheris.Mutate(data, most)

    options = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=65536", f"-artifact_prefix={folder}/{name}-"]
    atheris.Setup([name, *options, str(corpus)], lambda data: target(data), custom_mutator=either)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description="Fuzz the parsers, one at a time.")
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=int, default=15, help="for each target")
    parser.add_argument("--input", type=Path, help="give the target this one file, such as one that made it fail")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return fuzz(options.targets[0], options.inside, options.seconds)
    known, failed = targets(), []
    if not known.keys() >= set(options.targets):
        parser.error(f"the targets are {', '.join(known)}")
    for name in options.targets or known:
        if options.input:
            known[name](options.input.read_bytes())
        elif not _passes(name, options.seconds):
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


def _passes(name, seconds):
    with tempfile.TemporaryDirectory(prefix="callgate-fuzz-") as folder:
        command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={seconds}", f"--inside={folder}"]
        env = os.environ | {"TMPDIR": folder}
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = done.stdout.decode(errors="replace")
        if not done.returncode:
            runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", said)[-1]
            print(f"{name:<20}{runs:>9} inputs{edges:>7} edges", flush=True)
            return True
        print(f"{name:<20}FAILED", *(line[:200] for line in said.splitlines()[-40:] if line[:1] != "#"), sep="\n  ")
        for found in Path(folder).glob(f"{name}-*"):
            if found.is_file():
                print("  Its input is in", found.rename(Path(tempfile.gettempdir()) / found.name), flush=True)
        return False


sys.exit(main())
