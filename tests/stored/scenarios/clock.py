"""A clock that jumps ahead, is put right, and does both once more."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stored.sample import DAY, HOUR, Sample

POLICY = """
version: 1
name: clock
principals: {bot: [agent], dana: [finance], office: [registry]}
facts: {tickets: {from: [registry]}}
runs: {idle: 1w}
tools:
  pay: {effect: write, args: {amount: integer}}
  enter: {effect: read}
rules:
  - allow: [pay]
  - {approve: [pay], when: args.amount == 0, by: finance, within: 1h}
  - {allow: [enter], when: 'seen("tickets", "t-1")'}
limits:
  - {tools: [pay], sum: args.amount, when: args.amount > 0, max: 10, window: 1d}
"""


def play(sample):
    if not can_step_back():
        return
    scope = sample.scope("clock", POLICY)
    scope.give("tickets", "t-1", ttl=HOUR)
    run = scope.run("steps")
    run.call("pay", {"amount": 6})
    for ahead in (2 * DAY, 0, 2 * DAY, 0):
        held = run.ask("pay", {"amount": 0})
        sample.set_clock(ahead)
        held.cancel()
        run.call("pay", {"amount": 5})
        run.call("enter", {})
    run.end()


def can_step_back():
    """The first release keeps to a time that it has once seen, and would leave the sample in the future."""
    with TemporaryDirectory() as folder, closing(Sample(Path(folder), ahead=DAY)) as trial:
        trial.put(b"", b"")
        trial.set_clock(0)
        trial.put(b"", b"")
        return trial.decide()[-1]["time"] < trial.now() + HOUR
