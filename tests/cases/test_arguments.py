"""Arguments and results. Each test stops something, and shows that its twin, which differs in one fact, works."""

import contextlib
import time
from datetime import UTC, datetime, timedelta

import pytest

from callgate import CallgateError, Refused, ResultWithheld, current_call
from callgate.log.protocol import TOPICS, scan
from callgate.policy.rulings import PolicySource
from callgate.records.codec import encode
from tests.authoring.support import cli_of
from tests.support.expect import hold, refused, works
from tests.support.world import eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance]}
facts: {notes: {from: [finance]}}
tools:
  take: {effect: read, args: {value: any}, records: {notes: {key: '"last"', value: result}}}
  open: {effect: read, args: {path: {type: path, roots: [/srv/project]}}}
  shell: {effect: write, args: {command: {type: shell, programs: [echo, date, cat]}}}
  query: {effect: read, args: {sql: sql}}
  order:
    effect: read
    args: {id: string}
    returns: {id: string, customer: string}
    target: result.id == args.id && result.customer == run.target
  unique: {effect: read, args: {items: [integer]}}
  bounded: {effect: read, bounds: {size: 100, time: 200ms, cost: 0.5}}
  dump: {effect: read, large_results: true}
  pay: {effect: write, args: {amount: integer}}
rules:
  - {allow: [take, open, shell, query, order, bounded, dump]}
  - {allow: [unique], when: 'args.items.all(a, args.items.exists_one(b, a == b))'}
  - {allow: [pay], when: args.amount <= 1000}
  - {approve: [pay], when: args.amount > 100, by: finance}
"""
TOKEN = "ghp" + "_" + "a1B2c3" * 6


@pytest.fixture
def run(world):
    with world.connect(POLICY).run("bot", target="c-1") as started:
        yield started


def withheld(world, run, tool, args, body, code):
    """The tool ran, and the model is not told that it was refused."""
    before = len(world.effects())
    with pytest.raises(ResultWithheld, match="may have run"):
        run.guard(tool, args, lambda decided: world.did(tool, decided, body()))
    assert (len(world.effects()), world.last_code()) == (before + 1, code)


def test_private_urls(world, run):
    hosts = ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:10.0.0.1]", "LOCALHOST.", "a.example@169.254.169.254"]
    for host in hosts:
        refused(world, run, "take", {"value": {"a": [{"b": f"http://{host}/x"}]}}, "private-url")
    works(world, run, "take", {"value": {"a": [{"b": "http://example.com/x"}]}})
    works(world, run, "take", {"value": "Start the server and open localhost:3000 to see it."})


def test_paths(world, run):
    for path in ("/srv/project/../secret", "../secret", "/srv/project-old/a", "a/%2e%2e/%2e%2e/b", "..\\secret"):
        refused(world, run, "open", {"path": path}, "path")
    works(world, run, "open", {"path": "/srv/project/a/../b"})


def test_programs(world, run):
    for command in ("'r'm x", "X=rm; $X x", "echo x | sh", "echo $(rm x)", "echo `rm x`", "cat <(rm x)", "echo 'x"):
        refused(world, run, "shell", {"command": command}, "shell")
    works(world, run, "shell", {"command": "echo $(date)"})
    works(world, run, "shell", {"command": "echo 'rm x' | cat"})


def test_sql(world, run):
    for sql in ("DELETE FROM t", "SELECT 1; SELECT 2", "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d"):
        refused(world, run, "query", {"sql": sql}, "sql")
    works(world, run, "query", {"sql": "SELECT 1 -- never DELETE; only read"})
    works(world, run, "query", {"sql": "WITH d AS (SELECT * FROM t) SELECT * FROM d"})


def test_credentials(world, run):
    refused(world, run, "take", {"value": [{"note": f"use {TOKEN}"}]}, "credential")
    assert world.call(run, "take", {"value": 1}, {"note": f"use {TOKEN}"}) == {"note": "use [masked]"}
    for harmless in ("https://example.com/?page_token=abc", "forgot your password"):
        works(world, run, "take", {"value": harmless}, harmless)


def test_results_of_the_wrong_type_target_or_user(world, run):
    args, good = {"id": "o-1"}, {"id": "o-1", "customer": "c-1"}
    withheld(world, run, "order", args, lambda: "o-1", "result-schema")
    withheld(world, run, "order", args, lambda: good | {"id": "o-2"}, "target")
    withheld(world, run, "order", args, lambda: good | {"customer": "c-2"}, "target")
    works(world, run, "order", args, good)


def test_a_condition_whose_cost_explodes_is_refused_and_stalls_nobody(world, run):
    # Evaluated in full, this is ten billion steps: the guard would give up, and raise Unavailable instead.
    refused(world, run, "unique", {"items": list(range(100_000))}, "evaluation")
    works(world, run, "unique", {"items": list(range(20))})


def test_bounds_on_size_time_and_cost(world, run):
    def costing(cost):
        current_call().cost = cost
        return "x" * 98

    withheld(world, run, "bounded", {}, lambda: "x" * 99, "bounds")
    withheld(world, run, "bounded", {}, lambda: time.sleep(0.21), "bounds")
    withheld(world, run, "bounded", {}, lambda: costing(0.51), "bounds")
    assert run.guard("bounded", {}, lambda _: costing(0.5)) == "x" * 98


def test_a_result_over_8_mib_passes_only_where_the_policy_says_so(world, run):
    large = "x" * (8 * 1024 * 1024)
    withheld(world, run, "take", {"value": 1}, lambda: large, "result-too-large")
    works(world, run, "dump", {}, large)
    refused(world, run, "take", {"value": large}, "bad-payload")


def observing(until):
    return POLICY + f"observe: {{tools: [pay, take], until: '{until.isoformat()}'}}\n"


def test_observing_runs_the_named_tools_and_records_the_verdict(world):
    gate = world.connect(observing(datetime.now(UTC) + timedelta(days=1)))
    with gate.run("bot") as run:
        for amount in (5, 500, 5000):
            works(world, run, "pay", {"amount": amount})
        refused(world, run, "open", {"path": "/etc/passwd"}, "path")
        gate.admin.freeze(gate.scope, tool="pay")
        refused(world, run, "pay", {"amount": 5}, "frozen")
    observed = [change.value for each in world.decoded_entries() if (change := each.entry.change("observed"))]
    assert observed == ["ALLOW", "APPROVAL_REQUIRED", "BLOCK"]
    assert "not enforced" in run.artifact().enforcement
    with gate.run("bot") as run:
        works(world, run, "open", {"path": "a"})
    assert run.artifact().enforcement == "enforced"


def test_observing_ends_at_its_date(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        until = datetime.now(UTC) + timedelta(seconds=1.5)
        gate.admin.apply(PolicySource(observing(until)))
        works(world, run, "pay", {"amount": 5000})
        eventually(lambda: datetime.now(UTC) > until)
        refused(world, run, "pay", {"amount": 5000}, "no-allow")


def test_observing_needs_an_end(embedded):
    with pytest.raises(CallgateError, match="until"):
        embedded.apply(POLICY + "observe: {tools: [pay]}")


@pytest.mark.parametrize("observed", [False, True], ids=["enforced", "observed"])
def test_a_caught_credential_is_in_nothing_that_is_written(world, observed):
    def failing(_):
        raise RuntimeError(f"denied for {TOKEN}")

    gate = world.connect(observing(datetime.now(UTC) + timedelta(days=1)).replace("pay, take", "take"))
    if not observed:
        world.apply(POLICY)
    with gate.run("bot", request=f"Use {TOKEN}.", target=f"c {TOKEN}") as run:
        calls = {
            "value": lambda id: world.call(run, "take", {"value": f"a {TOKEN}"}, id=id),
            "key": lambda id: world.call(run, "take", {"value": 1, TOKEN: 1}, id=id),
            "unknown": lambda id: world.call(run, "other", {"value": TOKEN}, id=id),
            "broken": lambda id: run.guard("take", b'{"value": "%s' % TOKEN.encode(), str, id=id),
            "result": lambda id: world.call(run, "take", {"value": 1}, {TOKEN: [TOKEN]}, id=id),
            "withheld": lambda id: world.call(run, "order", {"id": "o"}, {"id": TOKEN, "customer": "c"}, id=id),
            "error": lambda id: run.guard("take", {"value": 2}, failing, id=id),
        }
        for id, call in calls.items():
            try:
                seen = call(id)
            except CallgateError as error:
                seen = (error, error.__cause__, error.__context__)
            assert TOKEN not in repr(seen), id
        gate.approver("dana").reject(hold(world, run, "pay", {"amount": 500}, id="note"), note=f"see {TOKEN}")
        with contextlib.suppress(Refused):
            gate.source("dana").give("notes", "a", TOKEN)
        run.conclude(f"I used {TOKEN}.")
    run.artifact()
    eventually(lambda: any(call.votes for call in gate.calls()))

    private = b"".join(encode(each.private) for each in world.decoded_entries() if each.private)
    assert b"Use [masked]." in private
    with world.log() as log:
        records = [record for topic in TOPICS if topic != "events" for record in scan(log, topic, 0)]
    written = [private, *((record.key or b"") + record.value for record in records)]
    commands = [("explain", id) for id in (*calls, "note")] + [("tail", "events"), ("tail", "ledger"), ("runs", run.id)]
    written += [cli_of(world, *each, *flag).stdout.encode() for each in commands for flag in ((), ("--json",))]
    written += [path.read_bytes() for path in world.home.path.rglob("*") if path.is_file()]
    assert not [each for each in written if TOKEN[4:].encode() in each]
