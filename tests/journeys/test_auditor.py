"""Who approved it, under which policy, did it run exactly once, and is anything missing? On Kafka: test_platform.py."""

import io
import os
import re
import subprocess

import pytest

from callgate.errors import UsageError
from callgate.verify.export_file import MAGIC
from callgate.verify.report import requests
from callgate.verify.verifier import read_root_key, verify
from tests.audit.story import POLICY, approved_refund, command
from tests.journeys import auditor
from tests.journeys.auditor import Auditor, aspects

pytestmark = pytest.mark.xdist_group("auditor")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    env = os.environ | {"CALLGATE_DIR": str(folder / "state")}
    subprocess.run([auditor.PYTHON, "-m", "callgate", "demo"], cwd=folder, env=env, check=True, capture_output=True)
    return Auditor(folder / "office", folder / "state/demo.export", folder / "state/root.pub")


def test_the_demos_export_answers_the_four_questions(demo):
    said = demo.verify("demo.export", "--show", "rollback_deployment")
    summary, approved, rejected = said.split("\n\n")
    assert aspects(summary) == ["OK", "OK", "OK"] and "PARTIAL" not in summary
    assert "of the scope demo is missing" in summary and "Ask for heads" in summary
    assert "approved by commander" in approved and "exactly once" in approved
    assert "rejected by commander" in rejected and "never" in rejected and "whole run   FAIL: " in rejected
    [digest] = re.findall(r"incident-response version 1 \((\w+)\)", approved)
    assert "rollbacks-need-the-commander" in demo.verify("demo.export", "--policy", digest)


def test_each_slip_is_named_with_what_to_do(demo):
    (demo.office / "other.pub").write_text("ab" * 32)
    assert "check root.pub with its source" in demo.verify("demo.export", key="other.pub", status=1)
    assert "give the deployment's root.pub" in demo.verify("root.pub", key="demo.export", status=2)
    assert "does not exist" in demo.verify("dmeo.export", status=2)
    assert "copy a digest from --list" in demo.verify("demo.export", "--policy", "xyz", status=2)


def test_changing_any_byte_of_the_demos_export_fails(demo):
    good, key = (demo.office / "demo.export").read_bytes(), read_root_key(demo.office / "root.pub")
    assert verify(io.BytesIO(good), key, rederive=False).integrity.status == "ok"
    for at in range(len(good)):
        changed = io.BytesIO(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
        if at < len(MAGIC):
            with pytest.raises(UsageError, match=r"Ask for a new one|upgrade callgate"):
                verify(changed, key)
        else:
            assert verify(changed, key, rederive=False).integrity.status == "failed", at


def test_what_a_partial_result_says_to_ask_for_settles_it(embedded):
    approved_refund(embedded, embedded.connect(POLICY))
    key = read_root_key(embedded.home.root_public)

    def asked(*options):
        command(embedded, "export", "file", *options)
        with (embedded.folder / "file").open("rb") as file:
            result = verify(file, key)
        return result.rederivation.status, [each for each in requests(result) if not each.startswith("heads")]

    for options, wanted in [([], "with --private,"), (["--private", "--since=2999-01-01"], "without --run or --since")]:
        status, [request] = asked(*options)
        assert status == "partial" and wanted in request
    assert asked("--private") == ("ok", [])
    command(embedded, "erase", "first")
    status, [request] = asked("--private")
    assert status == "partial" and "gone for good" in request
