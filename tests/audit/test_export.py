import contextlib
import io
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from callgate import ApprovalPending
from callgate.client.credentials import read_credentials
from callgate.clock import wall_clock
from callgate.errors import UsageError
from callgate.proof.outputs import ARTIFACTS
from callgate.records.codec import encode
from callgate.records.times import rfc3339
from callgate.verify.verifier import read_root_key, verify
from tests.assurance.support import ERROR, FOUND, INCIDENT, requiring
from tests.audit.story import (
    POLICY,
    PRIVATE,
    approved_refund,
    command,
    refund,
    refused,
    rewrite,
    sql,
    statuses,
    tell,
    verified,
)
from tests.support.world import World


def test_an_auditor_answers_from_the_export_and_the_key_alone(world, tmp_path):
    approved_refund(world, world.connect(POLICY))
    office = tmp_path / "office"
    office.mkdir()
    command(world, "export", office / "all", "--private")
    shutil.copy(world.home.root_public, office)
    said = world.cli("verify", office / "all", "--key", office / "root.pub", "--show", "refund", CALLGATE_DIR="none")
    for answer in ("approved by dana", "desk version 1", "exactly once", "Completeness:  OK", "Re-derivation: OK"):
        assert answer in said.stdout
    assert f"valid through entry {len(world.decoded_entries()) - 1}," in said.stdout
    assert not (world.folder / "none").exists()
    [story] = verified(world, office / "all", "--show", "big")["calls"]
    assert (story["args"], story["executions"]) == ({"order": "o-1", "amount": 500}, 1)


def test_by_default_an_export_has_no_values_and_claims_no_more_than_it_checked(embedded):
    tell(embedded)
    command(embedded, "export", "all")
    assert PRIVATE.encode() not in (embedded.folder / "all").read_bytes()
    result = verified(embedded, "all", "--show", "big")
    assert statuses(result) == ["ok", "ok", "partial"]
    assert (result["calls"][0]["approved_by"], result["calls"][0]["args"]) == (["dana"], None)
    assert statuses(verified(embedded, "all", "--integrity-only")) == ["ok", "not checked", "not checked"]
    assert "no call, run or tool" in command(embedded, "verify", "all", "--key=state/root.pub", "--show=x", status=2)


def test_any_changed_byte_cut_or_addition_fails(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        embedded.call(run, "note", {"text": "hello"})
    command(embedded, "export", "all", "--private")
    good, key = (embedded.folder / "all").read_bytes(), read_root_key(embedded.home.root_public)

    def passes(data, rederive=False):
        with contextlib.suppress(UsageError):
            return verify(io.BytesIO(data), key, rederive=rederive).ok
        return False

    assert passes(good, rederive=True)
    assert not passes(good + b"\0")
    for at in range(len(good)):
        assert not passes(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :], rederive=at % 7 == 0), at
        assert not passes(good[:at]), at
    assert not verify(io.BytesIO(good), bytes(32)).ok


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_scope_shows_nothing_of_another(tmp_path, request, partitions):
    broker = request.getfixturevalue("broker") if partitions > 1 else None
    with contextlib.closing(World(tmp_path, broker, partitions)) as world:
        approved_refund(world, world.connect(POLICY.replace("desk", "hush-hush"), scope="their-crew"), "their-run")
        ours = world.connect(POLICY, scope="ours")
        with ours.run("bot") as run:
            refund(world, run, "o-7", 100)
        run.artifact()
        command(world, "keys", "certify", "admin", "olga", "--scope", "ours", "--out", "olga.json")
        command(world, "export", "theirs", "--scope", "their-crew", "--credentials", "olga.json", status=2)
        command(world, "export", "typo", "--scope", "oars", status=2)
        command(world, "export", "ours", "--private", "--credentials", "olga.json")
        data, result = (tmp_path / "ours").read_bytes(), verified(world, "ours", "--list")
        assert [word for word in (PRIVATE, "their-", "hush-hush", "o-7") if word.encode() in data] == ["o-7"]
        shared = ours.connection.partition("ours") == ours.connection.partition("their-crew")
        assert shared == (partitions == 1)
        assert statuses(result)[:2] == ["ok", "partial" if shared else "ok"]
        assert {step["not_decided_again"] for call in result["calls"] for step in call["steps"]} == {""}
        assert result["artifacts"]["same"] == 1
        command(world, "export", "all", "--private")
        whole = verified(world, "all")
        assert (whole["completeness"]["status"], len(whole["valid_through"])) == ("ok", partitions)
        assert set(whole["decisions"]["skipped"]) <= {"opening-balance"}


def test_a_run_or_a_period_has_only_its_own_values(embedded):
    gate = embedded.connect(POLICY)
    approved_refund(embedded, gate)
    between = rfc3339(wall_clock() + 1000)
    while rfc3339(wall_clock()) <= between:
        pass
    with gate.run("bot", id="later") as run:
        refund(embedded, run, "o-1", 200, "Yolanda")
    for options, inside, outside in [
        (["--run", "first"], PRIVATE, "Yolanda"),
        (["--run", "later"], "Yolanda", PRIVATE),
        (["--until", between], PRIVATE, "Yolanda"),
        (["--since", between], "Yolanda", PRIVATE),
    ]:
        command(embedded, "export", "part", "--private", *options)
        data, result = (embedded.folder / "part").read_bytes(), verified(embedded, "part", "--list")
        assert (inside.encode() in data, outside.encode() in data) == (True, False)
        assert statuses(result)[:2] == ["ok", "ok"]
        chosen = [call for call in result["calls"] if (call["run"] == "later") == (inside == "Yolanda")]
        assert {step["not_decided_again"] for call in chosen for step in call["steps"]} == {""}
    command(embedded, "erase", "first")
    command(embedded, "export", "part", "--private", "--until", between)
    assert "erased" in verified(embedded, "part")["decisions"]["skipped"]
    assert "is not a time" in command(embedded, "export", "part", "--since", "March", status=2)


def test_a_fork_is_caught_by_a_saved_head(embedded):
    tell(embedded)
    command(embedded, "checkpoint", "heads")
    saved = (embedded.folder / "heads").read_bytes()
    rewrite(embedded, lambda entry: None if entry.code == "frozen" else entry)
    for tool in ("a", "b"):
        embedded.connect().admin.freeze(tool=tool)
    command(embedded, "export", "all")
    assert verified(embedded, "all", "--integrity-only")["ok"]
    result = verified(embedded, "all", "--integrity-only", "--head", "heads", status=1)
    assert "forked" in result["completeness"]["detail"]
    assert "forked" in command(embedded, "checkpoint", "heads", status=1)
    assert (embedded.folder / "heads").read_bytes() == saved


def test_keys_rotate_without_breaking_history(world):
    approved_refund(world, world.connect(POLICY))
    command(world, "checkpoint", "before")
    command(world, "export", "old")
    (world.folder / "old-receipt").write_text(command(world, "receipt", "big"))
    old = [read_credentials(path).signer().key.hex() for path in (world.home.gate, world.home.admin)]
    for role, path in (("gate", world.home.gate), ("admin", world.home.admin)):
        command(world, "keys", "certify", role, f"new-{role}", "--out", "new.json")
        (world.folder / "new.json").replace(path)
    world.restart()
    for key in old:
        command(world, "keys", "revoke", key)
    command(world, "keys", "rotate", "bot")
    with world.connect().run("bot") as run:
        assert refund(world, run, "o-2", 5)
    command(world, "replay")
    command(world, "export", "all", "--private")
    assert statuses(verified(world, "all", "--head", "before")) == ["ok"] * 3
    command(world, "checkpoint", "after")
    assert "revoked" in verified(world, "old", "--head", "after", status=1)["integrity"]["detail"]
    assert "revoked" in verified(world, "old-receipt", "--head", "after", status=1)["problem"]


def test_a_revoked_gate_key_signs_no_current_head(embedded, monkeypatch):
    gate = tell(embedded)
    gate.admin.revoke_key(read_credentials(embedded.home.gate).signer().key)
    assert "still good" in command(embedded, "export", "all", status=2)
    assert not list(embedded.folder.glob("all")) + list(embedded.folder.glob(".export*"))
    with monkeypatch.context() as thief:
        thief.setattr("callgate.audit.checkpoints.key_of", lambda seal: b"")
        command(embedded, "export", "all")
    assert "was revoked" in verified(embedded, "all", "--integrity-only", status=1)["integrity"]["detail"]


def test_files_as_people_save_them_or_mix_them_up(embedded):
    tell(embedded)
    command(embedded, "export", "all")
    texts = {"key": embedded.home.root_public.read_text(), "heads": command(embedded, "checkpoint")}
    for name, text in (texts | {"receipt": command(embedded, "receipt", "big")}).items():
        (embedded.folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for file in ("all", "receipt"):
        assert json.loads(command(embedded, "verify", file, "--key", "key", "--head", "heads", "--json"))["ok"]
    assert "not a root public key" in command(embedded, "verify", "all", "--key", embedded.home.root_key, status=2)
    assert "does not start as an export" in command(embedded, "verify", "heads", "--key", "key", status=2)
    assert "not an earlier export" in command(embedded, "export", "key", status=2)
    assert "not a file that" in command(embedded, "checkpoint", "key", status=2)


def test_a_terminal_sees_progress(embedded):
    tell(embedded)
    command(embedded, "export", "all")
    screen, terminal = pty.openpty()
    line = [sys.executable, "-m", "callgate", "verify", "all", "--key", embedded.home.root_public]
    subprocess.run(line, cwd=embedded.folder, env=embedded.env | {"TERM": "xterm"}, stderr=terminal, check=True)
    os.close(terminal)
    assert b"Verifying" in os.read(screen, 4096)
    os.close(screen)


@pytest.mark.parametrize(("kept", "aspect"), [("0, 2", "completeness"), ("0, 1, 2", "rederivation")])
def test_a_missing_or_false_artifact_is_found(embedded, kept, aspect):
    tell(embedded)
    [(value,)] = sql(embedded, "SELECT value FROM artifacts WHERE position = 1")
    false = encode(replace(ARTIFACTS.read(value), summary="Fine."))
    [seal] = read_credentials(embedded.home.gate).signer().seal("artifact", [false])
    sql(embedded, "UPDATE artifacts SET value = ?, seal = ? WHERE position = 1", false, seal)
    sql(embedded, f"DELETE FROM artifacts WHERE position NOT IN ({kept})")
    command(embedded, "export", "all", "--private")
    assert "the artifact of" in verified(embedded, "all", status=1)[aspect]["detail"]


def test_a_run_under_a_contract_verifies_with_its_values_without_them_and_once_erased(embedded):
    gate = embedded.connect(requiring("incident"))
    for name in ("one", "two"):
        with gate.run("bot", id=name, target="INC-042") as run:
            embedded.call(run, "lookup", INCIDENT, ERROR)
            embedded.call(run, "lookup", INCIDENT, FOUND)
            with pytest.raises(ApprovalPending) as held:
                embedded.call(run, "rollback", INCIDENT)
            gate.approver("dana").approve(held.value)
            embedded.call(run, "rollback", INCIDENT)
            refused(embedded, run, "delete", INCIDENT)
            run.conclude("I rolled back INC-042")
    for erase, options, rebuilt in [(False, ["--private"], 2), (False, [], 0), (True, ["--private"], 1)]:
        if erase:
            command(embedded, "erase", "one")
        command(embedded, "export", "all", *options)
        artifacts = verified(embedded, "all")["artifacts"]
        assert (artifacts["same"], artifacts["not_rebuilt"]) == (rebuilt, 2 - rebuilt)
        command(embedded, "replay")
        command(embedded, "policy", "whatif", "policy.yaml")
    (embedded.folder / "policy.yaml").write_text(requiring("incident").replace("maxRetries: 1", "maxRetries: 0"))
    assert "contract incident: 1 ALLOW -> BLOCK" in command(embedded, "policy", "whatif", "policy.yaml", status=1)


def test_verifying_loads_no_log_ledger_client_or_worker(embedded):
    tell(embedded)
    command(embedded, "export", "all", "--private")
    (embedded.folder / "receipt").write_text(command(embedded, "receipt", "big"))
    (embedded.folder / "heads").write_text(command(embedded, "checkpoint"))
    program = (
        "import sys\n"
        "from callgate.cli.main import app\n"
        "for file in ('all', 'receipt'):\n"
        "    line = ['verify', file, '--key', sys.argv[1], '--head', 'heads', '--list']\n"
        "    assert app(line, standalone_mode=False) == 0\n"
        "print(*sys.modules, file=sys.stderr)\n"
    )
    line = [sys.executable, "-c", program, embedded.home.root_public]
    loaded = set(subprocess.run(line, cwd=embedded.folder, capture_output=True, text=True, check=True).stderr.split())
    assert {"callgate.verify.verifier", "callgate.verify.receipts"} <= loaded
    assert not loaded & {"callgate.log", "callgate.ledger", "callgate.client", "callgate.worker", "sqlite3", "aiokafka"}
