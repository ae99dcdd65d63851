"""An auditor, who has an export and the root's public key and nothing else."""

import os
import shutil
import subprocess
import sys

PYTHON = sys.executable


class Auditor:
    def __init__(self, office, *files):
        self.office = office
        office.mkdir()
        for file in files:
            shutil.copy(file, office)

    def verify(self, export, *options, key="root.pub", status=0):
        before = set(self.office.iterdir())
        env = {name: value for name, value in os.environ.items() if not name.startswith("CALLGATE_")}
        command = [PYTHON, "-m", "callgate", "verify", export, "--key", key, *options]
        done = subprocess.run(command, cwd=self.office, env=env, capture_output=True, text=True)
        said = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in said, said
        assert set(self.office.iterdir()) == before
        return said


def aspects(said):
    """Integrity, completeness and re-derivation, as they are printed."""
    return [line[15:].partition(" - ")[0] for line in said.splitlines()[1:4]]
