"""Who may do what."""

import os
import time

import pytest

from callgate import NotPermitted, Refused
from callgate.records.events import Execution, Freeze, RunStart
from callgate.records.verdicts import Grant
from tests.support.expect import refused, works

POLICY = """
version: 1
name: analytics
principals:
  bot: [analyst]
  peer: [analyst]
  helper: []
  junior: []
  boss: [owner]
  alice: [owner]
  runner: [runner]
aliases: {table/energy: table/acme/energy, table/theirs: table/globex/energy}
tools:
  query:
    effect: read
    args: {table: string, columns: [string], max_year?: integer}
    resource: '"table/" + args.table'
  report: {effect: read, args: {name: string}, resource: '"report/" + args.name'}
  study: {effect: read}
  payroll: {effect: read}
  note: {effect: write, args: {text: string}}
  job: {effect: write, executor: runner}
  remember:
    effect: write
    args: {key: string}
    resource: '"memory/" + args.key'
    records: {memories: {key: args.key, value: run.principal, scope: scope}}
  recall: {effect: read, args: {key: string}, resource: '"memory/" + args.key'}
  mint: {effect: write, args: {kind: string, scopes: [string], seconds: integer}}
rules:
  - allow: [query]
    roles: [analyst]
    resources: [table/acme/*]
    when: args.columns.all(c, c in ["region", "cost"]) && has(args.max_year) && args.max_year <= 2020
  - {allow: [report], roles: [analyst], resources: [report/q1]}
  - {allow: [study], roles: [analyst], purposes: [research]}
  - {allow: [payroll], roles: [owner]}
  - {allow: [note, job], roles: [analyst]}
  - allow: [remember]
    when: '!seen("memories", args.key) || fact("memories", args.key) == run.principal'
  - allow: [recall]
    when: seen("memories", args.key) && fact("memories", args.key) == run.principal
  - allow: [mint]
    when: args.kind == "scoped" && args.scopes.all(s, s == "read") && args.seconds <= 300
"""


def query(table="acme/energy", **more):
    return {"table": table, "columns": ["region"], "max_year": 2020} | more


def test_a_resource_is_judged_by_its_canonical_name(world):
    with world.connect(POLICY).run("bot") as run:
        for table in ("globex/energy", "theirs", "acme/../globex/energy", "acmecorp/energy"):
            refused(world, run, "query", query(table))
        for table in ("acme/energy", "energy"):
            works(world, run, "query", query(table))
        for sibling in ("q2", "q10", "q1/draft"):
            refused(world, run, "report", {"name": sibling}, "no-allow")
        works(world, run, "report", {"name": "q1"})


def test_only_a_subset_of_the_granted_columns_and_rows(world):
    with world.connect(POLICY).run("bot") as run:
        refused(world, run, "query", query(columns=["region", "name"]), "no-allow")
        refused(world, run, "query", query(max_year=2021), "no-allow")
        refused(world, run, "query", {"table": "energy", "columns": ["cost"]}, "no-allow")
        works(world, run, "query", query(columns=["cost"], max_year=2019))


def test_a_purpose_is_fixed_at_the_start(world):
    gate = world.connect(POLICY)
    for purpose in ("", "marketing"):
        with gate.run("bot", purpose=purpose) as run:
            refused(world, run, "study", {}, "no-allow")
            refused(world, gate.run("bot", id=run.id, purpose="research"), "study", {}, "run-differs")
    with gate.run("bot", purpose="research") as run:
        works(world, run, "study", {})
        works(world, run.delegate("helper"), "study", {})


def test_acting_for_a_user_takes_their_delegation(world):
    gate = world.connect(POLICY)
    gate.user("boss").delegate("peer", ttl="1h")
    refused(world, gate.run("bot", on_behalf_of="boss"), "payroll", {}, "not-delegated")
    gate.user("alice").delegate("bot", tools=["payroll"], ttl="1h")
    refused(world, gate.run("bot"), "payroll", {}, "no-allow")
    run = gate.run("bot", on_behalf_of="alice")
    works(world, run, "payroll", {})
    refused(world, run, "note", {"text": "x"}, "not-delegated")
    gate.user("alice").revoke("bot")
    refused(world, run, "payroll", {})
    with pytest.raises(Refused, match="may not use"):
        gate.user("alice").delegate("bot", tools=["note"], ttl="1h")


def test_a_delegation_can_only_narrow(world):
    with world.connect(POLICY).run("bot") as root:
        for wider in ({"tools": ["payroll"]}, {"tools": ["query"], "resources": ["table/*"]}):
            with pytest.raises(NotPermitted):
                root.delegate("helper", **wider)
        child = root.delegate("helper", tools=["query", "note"], resources=["table/acme/energy"], ttl="10m")
        for wider in ({"tools": ["report"]}, {"resources": ["table/acme/*"]}, {"ttl": "11m"}):
            with pytest.raises(NotPermitted):
                child.delegate("junior", **wider)
            assert world.last_code() == "wider-than-parent"
        works(world, child, "query", query("energy"))
        refused(world, child, "query", query("acme/water"), "not-delegated")
        grandchild = child.delegate("junior", tools=["query"], ttl=0.5)
        works(world, grandchild, "query", query())
        refused(world, grandchild, "note", {"text": "x"}, "not-delegated")
        time.sleep(0.5)
        refused(world, grandchild, "query", query(), "delegation-expired")
        refused(world, root.delegate("boss"), "payroll", {}, "no-allow")
    refused(world, child, "query", query())


def test_revocation_reaches_descendants_and_nothing_else(world):
    gate = world.connect(POLICY)
    root = gate.run("bot")
    top, unrelated = root.delegate("helper"), root.delegate("helper")
    low = top.delegate("junior").delegate("helper")
    calls = [(run, run.submit("job", {})) for run in (low, unrelated)]
    gate.admin.revoke_run("default", top.id)
    answers = [
        world.send(gate, "runner", Execution(run=run.id, call=call, tool="job", nonce=os.urandom(16)), b"{}")
        for run, call in calls
    ]
    assert (answers[0].state, type(answers[1])) == ("revoked", Grant)
    refused(world, low, "note", {"text": "x"}, "revoked")
    works(world, root, "note", {"text": "x"})


def test_a_revoked_key_stops_its_runs_and_their_delegates(world):
    gate = world.connect(POLICY)
    run, other = gate.run("bot"), gate.run("peer")
    child = run.delegate("helper")
    gate.admin.revoke_key(gate.signer("bot").key, "default")
    refused(world, run, "note", {"text": "x"}, "revoked-key")
    refused(world, child, "note", {"text": "x"}, "revoked")
    works(world, other, "note", {"text": "x"})


@pytest.mark.parametrize("what", [{"scope": "default"}, {"scope": ""}, {"principal": "bot"}, {"tool": "note"}])
def test_a_freeze_stops_calls_until_it_is_lifted(world, what):
    gate = world.connect(POLICY)
    run = gate.run("bot")
    child = run.delegate("helper")
    gate.admin.freeze(**what)
    for each in (run, child):
        refused(world, each, "note", {"text": "x"}, "frozen")
    if "scope" not in what:
        works(world, gate.run("peer"), "report", {"name": "q1"})
    gate.admin.unfreeze(**what)
    works(world, run, "note", {"text": "x"})


def test_an_old_unfreeze_lifts_no_later_freeze(world):
    gate = world.connect(POLICY)
    admin = gate.connection.credentials.signer()
    gate.admin.freeze("default")
    used, withheld = (world.message(gate, admin, Freeze(scope="default", frozen=False, replaces=1)) for _ in "ab")
    world.inject("events", used)
    works(world, gate.run("bot"), "note", {"text": "x"})
    gate.admin.freeze("default")
    world.inject("events", used, withheld)
    assert [decoded.entry.code for decoded in world.decoded_entries()[-2:]] == ["repeat", "replaced"]
    refused(world, gate.run("bot"), "note", {"text": "x"}, "frozen")


def test_memory_is_its_owners_across_a_restart(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        works(world, run, "remember", {"key": "k"})
    world.restart()
    with gate.run("peer") as run:
        refused(world, run, "recall", {"key": "k"}, "no-allow")
        refused(world, run.delegate("bot"), "recall", {"key": "k"}, "no-allow")
    works(world, gate.run("bot"), "recall", {"key": "k"})


def test_only_a_scoped_and_short_credential_is_minted(world):
    good = {"kind": "scoped", "scopes": ["read"], "seconds": 300}
    with world.connect(POLICY).run("bot") as run:
        for change in ({"kind": "raw"}, {"scopes": ["read", "write"]}, {"seconds": 301}):
            refused(world, run, "mint", good | change, "no-allow")
        works(world, run, "mint", good)


def test_a_read_only_run_and_its_children_only_read(world):
    with world.connect(POLICY).run("bot", read_only=True) as run:
        for each in (run, run.delegate("helper")):
            refused(world, each, "note", {"text": "x"}, "read-only")
            works(world, each, "query", query())


def test_an_expired_or_missing_policy_allows_nothing(world):
    gate = world.connect()
    refused(world, gate.run("bot"), "note", {"text": "x"}, "no-policy")
    world.apply(POLICY + "expires: 2999-01-01\n")
    run = gate.run("bot")
    works(world, run, "note", {"text": "x"})
    world.apply(POLICY + "expires: 2020-01-01\n")
    refused(world, run, "note", {"text": "x"}, "policy-expired")


def test_a_scope_has_its_own_policy_and_keys(world):
    world.apply(POLICY)
    gate = world.connect()
    strict = world.connect(POLICY.replace("allow: [note, job]", "allow: [job]"), scope="strict")
    works(world, gate.run("bot"), "note", {"text": "x"})
    works(world, world.connect(scope="plain").run("bot"), "note", {"text": "x"})
    refused(world, strict.run("bot"), "note", {"text": "x"}, "no-allow")
    assert world.send(gate, "bot", RunStart(scope="strict", run="r")).decision == "BLOCK"
    assert world.last_code() == "unknown-key"
