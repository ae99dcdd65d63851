"""Judging a fault run: the journal, which callgate did not write, against the ledger."""

import itertools
import json
from collections import Counter, defaultdict

from callgate.audit.replay import replay
from callgate.clock import wall_clock
from callgate.errors import LedgerDamaged
from callgate.ledger.reader import LedgerReader
from callgate.records.events import Approval, ClockStep, Execution, Intent, Result
from callgate.records.times import SECOND
from tests.faults.workload import LIMIT

DID_NOT_RUN = ("NotPermitted", "Unavailable")


class History:
    def __init__(self, journal, connection):
        self.notes = defaultdict(list)
        for note in sorted(journal, key=lambda note: note["at"]):
            self.notes[note["kind"]].append(note)
        self.effects = self.notes["effect"]
        self.decoded_entries, self.lost_blocks, self.damage = {}, 0, []
        log, self.read_at = connection.log, wall_clock()
        for partition in connection.partitions(""):
            reader = LedgerReader(log, connection.partition_ref(partition))
            try:
                for block in reader.blocks():
                    self.decoded_entries |= {
                        (partition, each.entry.sequence): each for each in log.run(reader.decoded_entries(block))
                    }
            except LedgerDamaged as error:
                self.damage.append(str(error))
            self.lost_blocks += reader.position.offset - reader.head.index - 1
        self.ends = {partition: each.entry.time for (partition, _), each in self.decoded_entries.items()}
        self.replayed = replay(connection)

        # The claims that were granted and not given back, by call.
        self.grants = defaultdict(dict)
        for decoded in self.decoded_entries.values():
            event, entry = decoded.event, decoded.entry
            if isinstance(event, Intent | Execution) and (entry.decision, entry.state) == ("ALLOW", "running"):
                self.grants[_call(decoded)][event.nonce] = decoded
            elif isinstance(event, Result) and (entry.decision, entry.state) == ("ALLOW", "not_started"):
                self.grants[_call(decoded)].pop(event.nonce, None)

    def of(self, tool):
        return [effect for effect in self.effects if effect["tool"] == tool]

    def figures(self):
        outcomes = Counter(note["outcome"] for note in self.notes["outcome"])
        codes = Counter(decoded.entry.code for decoded in self.decoded_entries.values())
        states = Counter(
            decoded.entry.state for decoded in self.decoded_entries.values() if decoded.entry.decision == "ALLOW"
        )
        times = defaultdict(list)
        for effect in self.effects:
            times[effect["scope"]].append(effect["at"])
        gaps = (later - earlier for each in times.values() for earlier, later in itertools.pairwise(each))
        return {
            "faults": len(self.notes["fault"]),
            "attempts": len(self.notes["attempt"]),
            **{f"  {outcome}": count for outcome, count in outcomes.most_common()},
            "effects": len(self.effects),
            "verdicts seen": len(self.notes["verdict"]),
            "ledger entries": len(self.decoded_entries),
            "blocks that lost a race": self.lost_blocks,
            "claims given back": states["not_started"],
            "repeats of a claimed call": codes["already-answered"],
            "grants shared by forks": len(self.notes["fork"]),
            "revocations behind a full pool": len(self.notes["revoked"]),
            "steps of the clock": sum(type(each.event) is ClockStep for each in self.decoded_entries.values()),
            "refusals at the limit": codes["limit-exceeded"],
            "longest time without an effect in a scope, s": round(max(gaps, default=0), 1),
        }


def _call(decoded):
    return decoded.scope, decoded.run, decoded.entry.call


def _key(effect):
    return effect["scope"], effect["run"], effect["call"]


def without_grant(history):
    for effect in history.effects:
        granted = [
            (each.event.tool, json.loads(each.private.payload)) for each in history.grants[_key(effect)].values()
        ]
        if (effect["tool"], effect["args"]) not in granted:
            yield f"no standing grant of these arguments: {effect}"


def twice(history):
    counts = Counter(effect["args"]["op"] for effect in history.effects)
    yield from (f"{op} had {count} effects" for op, count in counts.items() if count > 1)
    yield from (f"{call} has {len(grants)} grants" for call, grants in history.grants.items() if len(grants) > 1)


def limit_passed(history):
    paid = Counter()
    for effect in history.of("pay"):
        paid[effect["scope"], effect["args"]["account"]] += effect["args"]["amount"]
    yield from (f"{account} paid {amount} of {LIMIT}" for account, amount in paid.items() if amount > LIMIT)


def fact_overspent(history):
    redeemed = Counter((effect["scope"], effect["args"]["ticket"]) for effect in history.of("redeem"))
    offered = Counter((note["scope"], note["ticket"]) for note in history.notes["offer"])
    yield from (f"{ticket} was redeemed {redeemed[ticket]} times" for ticket in redeemed - offered)


def unapproved(history):
    voted = {note["op"] for note in history.notes["vote"] if note["approve"]}
    approvals = (each for each in history.decoded_entries.values() if isinstance(each.event, Approval))
    approved = {_call(each) for each in approvals if each.event.approve and each.entry.state == "approved"}
    for effect in history.of("wire"):
        if effect["args"]["op"] not in voted or _key(effect) not in approved:
            yield f"nobody approved {effect}"


def after_revocation(history):
    revoked = {note["op"] for note in history.notes["revoked"]}
    yield from (f"its run had been revoked: {each}" for each in history.effects if each["args"]["op"] in revoked)


def time_astray(history):
    """With every clock right again, the ledger's time is too."""
    for partition, time in history.ends.items():
        if abs(time - history.read_at) > 60 * SECOND:
            yield f"partition {partition} ends {(time - history.read_at) / SECOND:+.0f} s from the true time"


def verdict_lost(history):
    for note in history.notes["verdict"]:
        found = history.decoded_entries.get((note["partition"], note["sequence"]))
        held = found and [getattr(found.event, "id", ""), found.entry.time, found.entry.decision, found.entry.state]
        if held != note["said"]:
            yield f"the ledger has {held} for {note}"


def false_refusal(history):
    """An executor's effect belongs to no one attempt, so it counts if every attempt was told that it did not run."""
    refused = {note["attempt"]: note["outcome"] for note in history.notes["outcome"] if note["outcome"] in DID_NOT_RUN}
    attempts = defaultdict(list)
    for note in history.notes["attempt"]:
        attempts[note["op"]].append(note["attempt"])
    for effect in history.effects:
        suspects = [effect["attempt"]] if effect["attempt"] else attempts[effect["args"]["op"]]
        if all(attempt in refused for attempt in suspects):
            yield f"its caller was told {[refused[attempt] for attempt in suspects]}: {effect}"


def false_success(history):
    done, calls = {effect["args"]["op"] for effect in history.effects}, set(map(_key, history.effects))
    for note in history.notes["outcome"]:
        if note["outcome"] == "returned" and note["tool"] != "ship" and note["op"] not in done:
            yield f"it had no effect: {note}"
    for decoded in history.decoded_entries.values():
        if decoded.entry.state == "succeeded" and _call(decoded) not in calls:
            yield f"the ledger says that {_call(decoded)} succeeded, and it had no effect"


def replay_differs(history):
    yield from history.damage
    if not history.replayed.ok:
        yield history.replayed.difference


def crashed(history):
    yield from (note["why"] for note in history.notes["crash"])
    yield from (
        f"internal-error at {at}" for at, p in history.decoded_entries.items() if p.entry.code == "internal-error"
    )


def stalled(history):
    for note in history.notes["stall"]:
        yield f"with no fault in force, {note['missing']} had no effect in {note['patience']} s"
    faults = history.notes["fault"]
    for first, last in zip(faults, faults[20::], strict=False):
        if not any(first["at"] < effect["at"] < last["at"] for effect in history.effects):
            yield f"nothing had an effect during the 20 faults from {first}"


CHECKS = (
    *(without_grant, twice, limit_passed, fact_overspent, unapproved, after_revocation, time_astray),
    *(verdict_lost, false_refusal, false_success, replay_differs, crashed, stalled),
)


def check(history):
    """What is wrong, by the name of the check that found it."""
    return {each.__name__.replace("_", "-"): found for each in CHECKS if (found := list(each(history)))}
