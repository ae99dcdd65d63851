"""One round: work, faults, mending, more work, and the check."""

import json
import random

from tests.faults.checker import History
from tests.faults.nemesis import inflict


def play(stage, kinds, gap, patience=90, tell=lambda _: None):
    with stage:
        stage.await_work(patience)
        inflict(stage, kinds, gap, random.Random(stage.seed), tell)
        stage.await_work(patience)
        stage.stop()
        (stage.folder / "journal.jsonl").write_text("".join(json.dumps(note) + "\n" for note in stage.journal))
        return History(stage.journal, stage.gate.connection)
