import json
import subprocess
from hashlib import sha256

import pytest

from callgate.audit.receipts import BadReceipt
from callgate.verify.receipts import check
from callgate.verify.verifier import read_root_key
from tests.audit.story import PRIVATE, command, tell, verified
from tests.support.programs import installed, program


def changed(text, at):
    return text[:at] + ("1" if text[at] != "1" else "2") + text[at + 1 :]


def test_a_receipt_proves_the_grant_and_no_character_can_change(embedded):
    tell(embedded)
    text, key = command(embedded, "receipt", "big"), read_root_key(embedded.home.root_public)
    decoded = check(text, key).decoded
    assert (decoded.entry.call, decoded.entry.state, decoded.event.tool) == ("big", "running", "refund")
    assert PRIVATE.encode() not in check(text, key).proven.leaf
    assert check(text + "— witness.example AAAAAAAA\n", key).decoded == decoded
    for at in range(len(text)):
        with pytest.raises(BadReceipt):
            check(changed(text, at), key)
    with pytest.raises(BadReceipt):
        check(text, bytes(32))
    approval = command(embedded, "receipt", "big", "--entry", decoded.entry.sequence - 1)
    assert check(approval, key).decoded.entry.principal == "dana"
    command(embedded, "receipt", "big", "--entry", 0, status=2)


def test_go_accepts_a_receipt_and_rejects_a_changed_one(world):
    tell(world)
    text, line = command(world, "receipt", "big"), [program("goreceipt"), world.home.root_public.read_text().strip()]
    (world.folder / "receipt").write_text(text)
    accepted = subprocess.run(line, input=text, capture_output=True, text=True, check=True)
    assert accepted.stdout.strip() == verified(world, "receipt")["verifier_key"]
    end = 0
    for each in text.splitlines(keepends=True):
        end += len(each)
        if each.strip():
            false = changed(text, end - min(8, len(each)))
            assert subprocess.run(line, input=false, capture_output=True, text=True).returncode, each


def test_the_ccs_checker_accepts_a_ccs_receipt_and_rejects_a_changed_one(embedded):
    tell(embedded)
    allowed, blocked = (json.loads(command(embedded, "receipt", call, "--format=ccs")) for call in ("big", "over"))
    assert (allowed["verdict"], blocked["verdict"]) == ("allow", "block")
    assert allowed["args_digest"] == sha256(b'{"amount":500,"order":"o-1"}').hexdigest()
    command(embedded, "erase", "first")
    erased = json.loads(command(embedded, "receipt", "big", "--format=ccs"))
    assert erased["args_digest"] != allowed["args_digest"]
    cases = {"allowed": allowed, "blocked": blocked, "erased": erased, "changed": blocked | {"verdict": "allow"}}
    for name, receipt in cases.items():
        (embedded.folder / name).mkdir()
        (embedded.folder / name / "receipt.json").write_text(json.dumps(receipt))
        (embedded.folder / name / "expected.json").write_text('{"verdict": "valid"}')
    code = (
        "import sys, pathlib; from checkers.independent_checker import verify_case;"
        "print(*(verify_case(pathlib.Path(name))['passed'] for name in sys.argv[1:]))"
    )
    line = [installed("ccs/bin/python"), "-c", code, *cases]
    assert subprocess.check_output(line, cwd=embedded.folder, text=True) == "True True True False\n"
