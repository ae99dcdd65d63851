"""A record outlives the version that wrote it, and naming another version hides nothing."""

import contextlib
import json
import logging
import re
from importlib.metadata import version

import pytest
from msgspec.structs import replace

from callgate import NotPermitted
from callgate.errors import UsageError
from callgate.policy import declared_types, load, screening
from callgate.policy.validation import FieldError
from callgate.processors.assurance import artifact
from callgate.processors.gate import decide, inspection, state
from callgate.records import messages, versions
from callgate.records.codec import decode, encode
from callgate.records.entries import read_cause
from callgate.records.events import Approval
from callgate.records.exports import ExportEnd, ExportEntries
from callgate.records.ledger import Change, Entry
from callgate.records.messages import message
from callgate.verify.export_file import FrameReader, FrameWriter
from tests.audit.story import POLICY, approved_refund, command, rewrite, statuses, tell, verified

QUERIES = """
version: 1
name: queries
principals: {bot: [agent]}
tools:
  query: {effect: read, args: {sql: {type: sql, dialect: postgres}}}
  note: {effect: write, args: {text: string}}
rules: [{allow: [query, note], roles: [agent]}]
"""
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def make(world, tool, args, result="done", policy=QUERIES):
    with world.connect(policy).run("bot", id="r") as run, contextlib.suppress(NotPermitted):
        world.call(run, tool, args, result, id="c")


def checked(world, status):
    """Run `replay`, and `verify` on an export. They must agree. Gives the first line and the report of `replay`."""
    world.connect().admin.freeze()  # so that the ledger has a gate again, which publishes what is missing
    said = command(world, "replay", status=status).splitlines()[0]
    report = json.loads(command(world, "replay", "--json", status=status))
    command(world, "export", "all", "--private")
    exported = verified(world, "all", status=status)
    assert (exported["status"], exported["decisions"]["drift"]) == (report["status"], report["decisions"]["drift"])
    assert said == f"{report['status'].upper()}: {report['summary']}"
    return said, report


def relabel(world, old, new):
    rewrite(world, lambda entry: replace(entry, inspection=entry.inspection.replace(old, new)))


def drifted(report):
    return [(each["call"], each["recorded"], each["today"]) for each in report["decisions"]["drift"]["entries"]]


def test_ok_is_said_only_when_nothing_was_passed_over(embedded):
    approved_refund(embedded, embedded.connect(POLICY))
    assert re.fullmatch(r"OK: checked \d+ signatures, \d+ decisions, .*; not checked: nothing", checked(embedded, 0)[0])
    embedded.connect().admin.unfreeze()
    make(embedded, "note", {"text": TOKEN}, policy=None)
    assert re.fullmatch(r"PARTIAL: .*; not checked: 1 entries \(masked\)", checked(embedded, 0)[0])
    first = command(embedded, "verify", "all", "--key", embedded.home.root_public, "--integrity-only").splitlines()[0]
    assert first.startswith("PARTIAL") and "not checked: any signed event" in first


def test_an_entry_names_the_parsers_that_read_it(embedded):
    make(embedded, "query", {"sql": "SELECT 1"})
    [claim] = [each.entry for each in embedded.decoded_entries() if each.entry.state == "running"]
    assert claim.inspection.split()[0::2] == [str(versions.INSPECTION), f"sqlglot/{version('sqlglot')}"]
    assert (claim.ruling, claim.assurance) == (versions.RULING, versions.ASSURANCE)


def test_what_another_parser_refused_is_drift(embedded, monkeypatch):
    with monkeypatch.context() as older:
        older.setitem(declared_types._CHECKS, "sql", lambda *_: message("sql/unknown-function", "'abs'"))
        state.compiled.cache_clear()
        make(embedded, "query", {"sql": "SELECT abs(a) FROM t"})
    state.compiled.cache_clear()
    assert "does not record what inspection finds" in checked(embedded, 1)[0]
    relabel(embedded, f"sqlglot/{version('sqlglot')}", "sqlglot/30.0.0")
    said, report = checked(embedded, 0)
    assert said.startswith("DRIFT") and drifted(report) == [("c", "BLOCK blocked (sql)", "ALLOW running")]
    assert "query call c in run r: BLOCK blocked (sql) by inspection" in command(embedded, "replay")


def test_a_new_pattern_that_would_have_stopped_a_call_that_ran_exits_with_1(embedded, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(inspection, "screen_arguments", lambda *_: screening.NOTHING_FOUND)
        make(embedded, "note", {"text": TOKEN})
    assert checked(embedded, 1)[0].startswith("FAILED")
    relabel(embedded, f"{versions.INSPECTION} ", "0 ")
    said, report = checked(embedded, 1)
    assert said.startswith("DRIFT") and drifted(report) == [
        ("c", "ALLOW running", "BLOCK blocked (credential, masked)")
    ]
    assert statuses(verified(embedded, "all", status=1)) == ["ok", "ok", "drift"]


def test_a_new_pattern_that_would_have_masked_a_result_is_drift(embedded, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(inspection, "screen_credentials", lambda *_: screening.NOTHING_FOUND)
        make(embedded, "note", {"text": "a"}, f"use {TOKEN}")
    relabel(embedded, f"{versions.INSPECTION} ", "0 ")
    assert drifted(checked(embedded, 0)[1]) == [("c", "ALLOW succeeded", "ALLOW succeeded (masked)")]


@pytest.mark.parametrize("code", ["", "internal-error", "over-budget", "repeat"])
@pytest.mark.parametrize("refused_for", ["limit-exceeded", "frozen", "no-allow", "credential"])
def test_no_version_or_code_excuses_a_wrong_ruling(embedded, refused_for, code):
    tell(embedded)

    def allow(entry):
        entry = replace(entry, inspection=entry.inspection and "0")
        return replace(entry, decision="ALLOW", code=code) if entry.code == refused_for else entry

    rewrite(embedded, allow)
    assert re.match("FAILED: .* its decision is 'ALLOW', but should be 'BLOCK'", command(embedded, "replay", status=1))


def test_masks_cannot_hide_the_arguments_of_a_call_that_ran(embedded):
    make(embedded, "note", {"text": "a"})
    masked = [Change("masked", value="9 10")]
    rewrite(embedded, lambda entry: replace(entry, changes=masked) if entry.state == "running" else entry)
    assert "should be 'BLOCK'" in command(embedded, "replay", status=1)


def test_new_words_change_nothing(embedded, monkeypatch):
    tell(embedded)
    for id, words in messages.wording().items():
        monkeypatch.setitem(messages.wording(), id, f"{words}, in other words")
    check = artifact._check
    monkeypatch.setattr(artifact, "_check", lambda *args: replace(check(*args), summary="Other words."))
    _, report = checked(embedded, 0)
    assert list(report["decisions"]["skipped"]) == ["masked"] and not report["decisions"]["drift"]["count"]
    assert report["calls"]["reworded"] >= 4 and report["artifacts"]["reworded"] == 3
    assert "in other words" in command(embedded, "explain", "over")


def test_no_words_are_hashed(embedded):
    tell(embedded)
    details = [each.detail for one in embedded.decoded_entries() if one.private for each in one.private.reasons]
    phrases = {part.strip() for words in messages.wording().values() for part in re.split(r"\{.*?\}", words)}
    assert len(details) > 4
    assert [phrase for phrase in phrases if " " in phrase and phrase in "".join(details)] == []


def forge_the_approval(entry):
    forged = entry.seal[:-1] + bytes([entry.seal[-1] ^ 1])
    return replace(entry, seal=forged) if isinstance(read_cause(entry.event), Approval) else entry


def test_raising_every_version_leaves_everything_checked(embedded, monkeypatch):
    approved_refund(embedded, embedded.connect(POLICY))
    relabel(embedded, f"{versions.INSPECTION} ", "0 ")
    for module in ("processors.gate.decide", "records.entries", "verify.decisions"):
        monkeypatch.setattr(f"callgate.{module}.RULING", versions.RULING + 1)
    said, report = checked(embedded, 0)
    assert said.startswith("OK") and report["decisions"]["under_earlier_rules"] == report["entries"] - 1
    rewrite(embedded, forge_the_approval)
    assert "whose signature is wrong" in checked(embedded, 1)[0]


@pytest.mark.parametrize("semantics", [0, 1, 99])
def test_an_exporter_cannot_relabel_entries(embedded, semantics):
    approved_refund(embedded, embedded.connect(POLICY))
    rewrite(embedded, forge_the_approval)
    embedded.connect().admin.freeze()
    command(embedded, "export", "all", "--private")
    with (embedded.folder / "all").open("rb") as source, (embedded.folder / "false").open("wb") as target:
        frames, out = FrameReader(source), FrameWriter(target)
        while not isinstance(frame := frames.read(), ExportEnd):
            out.write(replace(frame, semantics=semantics) if isinstance(frame, ExportEntries) else frame)
        out.write(ExportEnd(embedded.home.credentials().signer().seal("export", [out.digest.digest()])[0]))
    said = command(embedded, "verify", "false", "--key", embedded.home.root_public, "--list", status=1)
    assert "whose signature is wrong" in said and "dana" not in said


def test_a_gate_cannot_go_back_to_earlier_rules(embedded):
    make(embedded, "note", {"text": "a"})
    rewrite(embedded, lambda entry: replace(entry, ruling=1) if entry.state == "running" else entry)
    assert "names an earlier version" in command(embedded, "replay", status=1)


def test_a_later_version_asks_for_an_upgrade_and_is_not_called_damage(embedded, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(decide, "RULING", versions.RULING + 1)
        later.setattr("callgate.records.entries.RULING", versions.RULING + 1)
        make(embedded, "note", {"text": "a"})
        command(embedded, "export", "all", "--private")
        embedded.restart()
    key = ("--key", embedded.home.root_public)
    whole = (embedded.folder / "all").read_bytes()
    (embedded.folder / "newer").write_bytes(whole.replace(b"/%d\n" % versions.FORMAT, b"/10\n", 1))
    for words in (["replay"], ["verify", "all", *key], ["verify", "newer", *key]):
        assert "upgrade callgate" in command(embedded, *words, status=2)
    with pytest.raises(UsageError, match="upgrade callgate"):
        make(embedded, "note", {"text": "b"}, policy=None)


def test_a_new_operation_or_state_changes_no_fingerprint(embedded):
    make(embedded, "note", {"text": "a"})
    entry = embedded.decoded_entries()[-1].entry
    later = encode(replace(entry, state="confirmed", changes=[Change("origin")]))
    assert later[:10] == encode(entry)[:10] and decode(encode(entry), Entry) == entry


def test_an_earlier_assurance_is_drift_and_fails_only_if_it_passed_what_now_fails(embedded, monkeypatch):
    approved_refund(embedded, embedded.connect(POLICY))
    check = artifact._check
    monkeypatch.setattr(artifact, "_check", lambda *args: replace(check(*args), details=[]))
    assert checked(embedded, 1)[0].startswith("FAILED")
    monkeypatch.setattr(versions, "ASSURANCE", versions.ASSURANCE + 1)
    assert checked(embedded, 0)[0].startswith("DRIFT")
    monkeypatch.setattr(artifact, "_check", lambda *args: replace(check(*args), status="FAIL"))
    assert ("", "PASS", "FAIL") in drifted(checked(embedded, 1)[1])


@pytest.fixture
def stricter(embedded, monkeypatch):
    """Restart, after a call, with a loader that does this for every policy."""
    make(embedded, "note", {"text": "a"})
    relabel(embedded, f"{versions.INSPECTION} ", "0 ")

    def restart(check):
        monkeypatch.setattr(load._Loader, "_check_aliases", check)
        state.compiled.cache_clear()

    yield restart
    state.compiled.cache_clear()


def test_a_stricter_loader_leaves_the_policy_in_force(embedded, stricter):
    stricter(lambda loader: loader.problems.add(("name",), "a name must be longer"))
    with embedded.connect().run("bot") as run:
        assert embedded.call(run, "note", {"text": "b"}) == "done"
    assert drifted(checked(embedded, 0)[1]) == [("", "ALLOW", "BLOCK (bad-policy)")]


def test_a_policy_that_cannot_be_compiled_any_more_is_never_taken_for_none(embedded, stricter, caplog):
    def fail(loader):
        with loader.problems.at("name"):
            raise FieldError("this cannot be compiled")

    stricter(fail)
    with caplog.at_level(logging.ERROR), pytest.raises(NotPermitted):
        embedded.connect().run("bot").__enter__()
    assert "this cannot be compiled" in caplog.text
    said, report = checked(embedded, 1)
    assert said.startswith("DRIFT") and "unloadable-policy" in report["decisions"]["skipped"]
    assert "cannot be read or loaded" in command(embedded, "doctor", status=1)
    assert "does not load in this version" in command(embedded, "tail", "ledger", "-n", 20, "--json")


def test_sql_in_many_brackets_is_decided_the_same_from_any_stack(embedded):
    def deep(frames):
        return deep(frames - 1) if frames else make(embedded, "query", {"sql": f"SELECT {'(' * 20}1{')' * 20}"})

    deep(750)
    assert len(embedded.effects()) == 1 and checked(embedded, 0)[0].startswith("OK")
