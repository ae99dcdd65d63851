"""A fact set that has lost rows never reads as "not there", and stops nothing that does not hang on those rows."""

import pytest

from callgate import OutcomeUnknown, ResultWithheld
from callgate.audit.replay import replay
from tests.support.expect import hold, refused, works

POLICY = """
version: 1
name: lists
principals: {bot: [agent], dana: [finance]}
tools:
  blocklist:
    effect: read
    args: {}
    bounds: {size: 4MB}
    records: {blocked: {each: result, key: row.to, scope: scope}}
  check:
    effect: read
    args: {to: string}
    returns: {risky?: any}
    records: {risky: {key: args.to, when: result.risky == true}}
  send: {effect: write, args: {to: string}}
  call: {effect: write, args: {to: string}}
  unblock: {effect: write, args: {to: string}}
  notify: {effect: write, args: {to: string}}
rules:
  - allow: [blocklist, check, send, call, notify]
  - {deny: [send], when: 'seen("blocked", args.to) && args.to != "boss"'}
  - {deny: [call], when: 'seen("risky", args.to)'}
  - {allow: [unblock], when: 'seen("blocked", args.to)'}
  - {allow: [unblock], when: 'args.to.startsWith("test")'}
  - {approve: [notify], when: 'seen("blocked", args.to)', by: finance}
"""
MALLORY, ANN = {"to": "mallory"}, {"to": "ann"}
LOSSES = {
    "too many rows": lambda: [MALLORY, *({"to": number} for number in range(100_000))],
    "a row with no key": lambda: [{"address": "mallory"}],
    "a key that is too long": lambda: [{"to": "m" * 3000}],
    "no list": lambda: "mallory",
    "a result that is withheld": lambda: [MALLORY, {"to": "x", "pad": "word " * 900_000}],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_list_that_lost_rows_denies_until_it_is_read_whole(embedded, loss):
    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        try:
            embedded.call(run, "blocklist", {}, LOSSES[loss]())
        except ResultWithheld:
            assert "withheld" in loss
    embedded.restart()
    with gate.run("bot") as run:
        refused(embedded, run, "send", MALLORY, "fact-unknown")
        refused(embedded, run, "unblock", MALLORY, "no-allow")
        run.cancel(hold(embedded, run, "notify", MALLORY).call)
        works(embedded, run, "send", {"to": "boss"})
        works(embedded, run, "unblock", {"to": "tester"})

        works(embedded, run, "blocklist", {}, [MALLORY])
        refused(embedded, run, "send", MALLORY, "denied")
        works(embedded, run, "send", ANN)
    assert replay(gate.connection).ok


def test_mending_the_record_closes_its_gaps(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        works(embedded, run, "blocklist", {}, [MALLORY, {"heading": "people"}])
        refused(embedded, run, "send", ANN, "fact-unknown")
        embedded.apply(POLICY.replace("key: row.to,", "key: row.to, when: has(row.to),"))
        works(embedded, run, "send", ANN)
        refused(embedded, run, "send", MALLORY, "denied")


@pytest.mark.parametrize("result", [{}, "not an object"])
def test_a_row_whose_key_is_known_leaves_only_that_key_in_doubt(embedded, result):
    with embedded.connect(POLICY).run("bot") as run:
        try:
            embedded.call(run, "check", MALLORY, result)
        except ResultWithheld:
            assert result
        refused(embedded, run, "call", MALLORY, "fact-unknown")
        works(embedded, run, "call", ANN)
        works(embedded, run, "check", MALLORY, {"risky": False})
        works(embedded, run, "call", MALLORY)


def test_a_result_that_names_nothing_leaves_no_doubt(embedded):
    with embedded.connect(POLICY.replace("key: args.to, when: result.risky == true", "key: result.risky")).run(
        "bot"
    ) as run:
        works(embedded, run, "check", ANN, {})
        works(embedded, run, "check", ANN, {"risky": None})
        works(embedded, run, "call", ANN)


def test_a_newer_answer_that_was_withheld_leaves_the_older_one_in_doubt(embedded):
    policy = POLICY.replace("when: result.risky == true", "value: result.risky")
    with embedded.connect(policy.replace('seen("risky", args.to)', 'fact("risky", args.to) == true')).run("bot") as run:
        works(embedded, run, "check", MALLORY, {"risky": False})
        works(embedded, run, "call", MALLORY)
        with pytest.raises(ResultWithheld):
            embedded.call(run, "check", MALLORY, "risky!")
        refused(embedded, run, "call", MALLORY, "fact-unknown")


def test_a_call_that_is_settled_without_its_result_leaves_its_facts_in_doubt(embedded):
    def lose(_):
        raise OutcomeUnknown

    gate = embedded.connect(POLICY)
    with gate.run("bot") as run:
        with pytest.raises(OutcomeUnknown):
            run.guard("check", MALLORY, lose, id="lost")
        works(embedded, run, "call", ANN)
        gate.admin.resolve(gate.scope, run.id, "lost", "succeeded")
        refused(embedded, run, "call", MALLORY, "fact-unknown")
    assert replay(gate.connection).ok


def test_erasing_the_run_that_read_a_list_unblocks_nobody_and_allows_nothing(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as reader:
        works(world, reader, "blocklist", {}, [MALLORY])
    world.cli("erase", reader.id)
    for _ in range(2):
        with gate.run("bot") as run:
            refused(world, run, "send", MALLORY, "fact-unknown")
            refused(world, run, "unblock", MALLORY, "no-allow")
            works(world, run, "send", ANN)
        world.restart()
    assert replay(gate.connection).ok
