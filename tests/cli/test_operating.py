"""`init`, `keys`, `policy check`, `policy apply`, `approvals`, `freeze` and `revoke`, as real commands."""

import json

import pytest

from callgate import NotPermitted
from tests.support.expect import hold, refused, works

POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance]}
tools:
  note: {effect: write, args: {text: string}}
  pay: {effect: write, args: {memo: string}}
rules:
  - allow: [note, pay]
  - {approve: [pay], by: finance}
"""
NOTE = {"text": "x"}


def test_commands_say_what_to_do_next(embedded):
    elsewhere = {"CALLGATE_DIR": str(embedded.folder / "new")}
    assert "callgate init" in embedded.cli("runs", status=2, **elsewhere).stderr
    assert not (embedded.folder / "new").exists()
    made = json.loads(embedded.cli("init", "--json", **elsewhere).stdout)
    assert (embedded.folder / "new" / "root.pub").read_text().strip() == made["root"]
    assert "already holds" in embedded.cli("init", status=2, **elsewhere).stderr
    assert "cannot read" in embedded.cli("policy", "check", "missing.yaml", status=2).stderr


def test_a_policy_that_does_not_load_is_located_and_leaves_the_old_one(world):
    world.policy_file.write_text(POLICY)
    assert json.loads(world.cli("policy", "check", "policy.yaml", "--json").stdout)["tools"] == 2
    assert [json.loads(world.cli("policy", "apply", "policy.yaml", "--json").stdout)["changed"] for _ in "ab"] == [
        True,
        False,
    ]
    world.policy_file.write_text(POLICY + "  - {deny: [note], when: args.txt == 'x'}\n")
    assert "policy.yaml:11:" in world.cli("policy", "apply", "policy.yaml", status=2).stderr
    [problem] = json.loads(world.cli("policy", "check", "policy.yaml", "--json", status=2).stdout)["problems"]
    assert (problem["line"], "text" in problem["message"]) == (11, True)
    works(world, world.connect().run("bot"), "note", NOTE)


def test_keys_are_added_rotated_and_revoked(world):
    world.apply(POLICY)
    world.cli("keys", "add", "bot", "--scope", "acme", "--out", "old.json")
    world.cli("keys", "add", "bot", "--scope", "acme", "--out", "old.json", status=2)
    old = world.connect(credentials=world.folder / "old.json").run()
    works(world, old, "note", NOTE)
    world.cli("policy", "apply", "policy.yaml", "--credentials", "old.json", status=2)

    world.cli("keys", "rotate", "bot", "--scope", "acme", "--out", "new.json")
    new = world.connect(credentials=world.folder / "new.json").run(id=old.id)
    refused(world, old, "note", NOTE, "revoked-key")
    works(world, new, "note", NOTE)
    [listed] = json.loads(world.cli("keys", "list", "--json").stdout)
    assert (listed["principal"], listed["scope"], listed["kinds"]) == ("bot", "acme", ["agent"])
    world.cli("keys", "revoke", "bot", "--scope", "acme")
    refused(world, new, "note", NOTE, "revoked-key")


def test_a_scopes_admin_acts_only_there_until_revoked(embedded):
    embedded.policy_file.write_text(POLICY)
    made = embedded.cli("keys", "certify", "admin", "lead", "--scope", "acme", "--out", "lead.json", "--json")
    apply = ("policy", "apply", "policy.yaml", "--credentials", "lead.json")
    embedded.cli(*apply)
    embedded.cli(*apply, "--scope", "globex", status=2)
    embedded.cli("keys", "revoke", json.loads(made.stdout)["key"])
    assert "revoked" in embedded.cli("freeze", "--credentials", "lead.json", status=2).stderr


def test_approving_from_the_command_line(world):
    world.cli("keys", "add", "dana", "--kind", "approver", "--out", "dana.json")
    with world.connect(POLICY).run("bot") as run:
        sly = {"memo": "ok\x1b[2K\r\u202e\nApproved"}
        first, second = hold(world, run, "pay", sly), hold(world, run, "pay", {"memo": "b"})
        assert "--as" in world.cli("approvals", "approve", second.call, status=2).stderr
        listing = world.cli("approvals").stdout
        assert first.call in listing
        assert all(line.isprintable() for line in listing.split("\n"))
        assert json.loads(world.cli("approvals", "--json").stdout)[0]["args"] == sly
        assert "finance" in world.cli("approvals", "approve", first.call, "--as", "bot", status=2).stderr
        world.cli("approvals", "approve", first.call, "--credentials", "dana.json")
        world.cli("approvals", "reject", second.call, "--as", "dana", "--note", "no")
        works(world, run, "pay", sly)
        refused(world, run, "pay", {"memo": "b"})


def test_freezing_and_revoking_from_the_command_line(embedded):
    gate = embedded.connect(POLICY)
    run = gate.run("bot")
    held = hold(embedded, run, "pay", {"memo": "a"})
    assert 'did you mean "bot"' in embedded.cli("freeze", "--principal", "bto", status=2).stderr
    embedded.cli("freeze", "--principal", "bot")
    refused(embedded, run, "note", NOTE, "frozen")
    embedded.cli("freeze", "--lift", status=2)
    embedded.cli("freeze", "--principal", "bot", "--lift")
    embedded.cli("revoke", "--call", held.call)
    refused(embedded, run, "pay", {"memo": "a"}, id=held.call)
    works(embedded, run, "note", NOTE)
    embedded.cli("revoke", run.id)
    refused(embedded, run, "note", NOTE, "revoked")
    gate.user("dana").delegate("bot", ttl="1h")
    embedded.cli("revoke", "--user", "dana", "--delegate", "bot")
    with pytest.raises(NotPermitted), gate.run("bot", on_behalf_of="dana"):
        pass
