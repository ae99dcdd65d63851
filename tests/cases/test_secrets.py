"""A credential is not kept or passed on, wherever it turns up, and its mask never takes its place in a tool."""

import base64
import os
import traceback
from subprocess import CalledProcessError

import pytest

from callgate import NotPermitted, OutcomeUnknown, ResultWithheld
from callgate.audit.export import export
from callgate.audit.replay import replay
from callgate.client.transport.envelope import Envelope
from callgate.log.protocol import TOPICS, scan
from callgate.records import events
from callgate.records.codec import encode
from tests.support.expect import refused, works

POLICY = """
version: 1
name: secrets
principals: {bot: [agent], aide: [agent]}
tools:
  read: {effect: read, args: {}}
  write: {effect: write, args: {text: any}}
  chat: {effect: write, args: {text: any}}
  wipe: {effect: write, args: {text: any}}
rules:
  - allow: [read, write, chat]
exceptions:
  - {check: credential, kind: mask, tool: chat}
"""
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
CONFIG = f"port: 80\ntoken: {TOKEN}\n"


def stored(world, topics=TOPICS):
    with world.log() as log:
        return b"".join(each.key + each.value for topic in topics for each in scan(log, topic, 0))


def test_a_mask_that_a_run_was_shown_never_reaches_a_tool(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        works(world, run, "write", {"text": "a page about [masked] values"})
        with run.delegate("aide") as child:
            shown = world.call(child, "read", {}, CONFIG)
        edited = shown.replace("80", "8080")
        assert edited == "port: 8080\ntoken: [masked]\n"
        with pytest.raises(NotPermitted, match=r"contains \[masked\].*smaller edit"):
            world.call(run, "write", {"text": edited})
        world.restart()
        encoded = [base64.b64encode(b"x" * shift + edited.encode()).decode() for shift in range(3)]
        for text in ([{"deep": edited}], {"[masked]": 1}, "token=%5Bmasked%5D", *encoded):
            refused(world, run, "write", {"text": text}, "masked-value")
        works(world, run, "write", {"text": "port: 8080"})
        works(world, run, "chat", {"text": edited})
        with pytest.raises(NotPermitted) as refusal:  # a call that would be refused anyway gets no hint
            world.call(run, "wipe", {"text": edited})
        assert str(refusal.value) == "action not permitted"
    with gate.run("bot") as later:  # the model may remember the file in the next turn of a chat
        for text in (edited, "DB_PASSWORD=[masked]", "postgres://app:[masked]@db/app", {"api_key": "[masked]"}):
            refused(world, later, "write", {"text": text}, "masked-value")
        works(world, later, "write", {"text": "a page about [masked] values"})
    assert replay(gate.connection).ok


def test_a_mask_is_stopped_where_the_policy_only_observes(embedded):
    with embedded.connect(f"{POLICY}observe: {{until: 2099-01-01, tools: [read, write]}}\n").run("bot") as run:
        refused(embedded, run, "write", {"text": embedded.call(run, "read", {}, CONFIG)}, "masked-value")


def test_a_credential_in_a_name_is_never_stored_and_the_name_still_works(world, tmp_path):
    gate = world.connect(POLICY)
    with gate.run("bot", id=f"job-{TOKEN}", purpose=f"deploy with {TOKEN}") as run:
        refused(world, run, TOKEN, {}, "unknown-tool")
        refused(world, run, f"{TOKEN}\n", {}, "unknown-tool")
        works(world, run, "write", {"text": 1}, id=TOKEN)
        again = gate.run("bot", id=f"job-{TOKEN}", purpose=f"deploy with {TOKEN}")
        with pytest.raises(ResultWithheld):
            world.call(again, "write", {"text": 1}, id=TOKEN)
        works(world, run, "write", {"text": 1}, id=TOKEN[:-1] + "9")
    assert len(run.artifact().actions) == 4
    export(gate.connection, tmp_path / "public")
    assert TOKEN[4:].encode() not in stored(world) + (tmp_path / "public").read_bytes()


def test_another_client_is_refused_a_credential_in_a_name_and_the_ledger_does_not_keep_it(world):
    gate = world.connect(POLICY)
    with gate.run("bot") as run:
        signer, connection = gate.signer("bot"), gate.connection
        event = events.Intent(run=run.id, call=TOKEN, tool="read", nonce=os.urandom(16), scope=gate.scope, id="e1")
        event.deployment, event.time = connection.trust.deployment, connection.transport.now()
        submission = events.Submission(encode(event), b"", b"")
        envelope = Envelope.presealed(0, event, submission, signer.seal("event", [submission.event])[0])
        assert connection.transport.ask(envelope, 10).decision == "BLOCK"
    assert world.last_code() == "credential-in-name"
    assert TOKEN.encode() not in stored(world, set(TOPICS) - {"events"})
    report = replay(gate.connection)
    assert (report.difference, list(report.decisions.skipped)) == ("", ["unusable"])


class Rejected(Exception):
    def __str__(self):
        return "the request was rejected"


def caused(error, cause, how="__cause__"):
    setattr(error, how, cause)
    return error


def noted(error, note):
    error.add_note(note)
    return error


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (lambda: caused(KeyError("order"), ValueError(TOKEN)), KeyError),
        (lambda: caused(KeyError("order"), caused(OSError(), ValueError(TOKEN)), "__context__"), KeyError),
        (lambda: caused(KeyError("order"), ExceptionGroup("two", [OSError(), ValueError(TOKEN)])), KeyError),
        (lambda: ExceptionGroup("one", [ExceptionGroup("two", [ValueError(TOKEN)])]), ResultWithheld),
        (lambda: ExceptionGroup("one", [caused(OSError(), ValueError(TOKEN))]), ResultWithheld),
        (lambda: noted(KeyError("order"), TOKEN), ResultWithheld),
        (lambda: Rejected(TOKEN), ResultWithheld),
        (lambda: CalledProcessError(1, "git", stderr=TOKEN.encode()), ResultWithheld),
        (lambda: SystemExit(f"bad token {TOKEN}"), SystemExit),
        (lambda: BaseExceptionGroup("one", [KeyboardInterrupt(TOKEN)]), OutcomeUnknown),
    ],
)
def test_no_part_of_an_error_brings_a_credential_to_the_caller(embedded, error, raised):
    def fail(_):
        raise error()

    with embedded.connect(POLICY).run("bot") as run, pytest.raises(raised) as caught:
        run.guard("read", {}, fail)
    assert TOKEN not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    assert not any(TOKEN.encode() in each.private.payload for each in embedded.decoded_entries() if each.private)


def test_an_error_without_a_credential_keeps_its_cause(embedded):
    error = caused(KeyError("order"), cause := ValueError("no such order"))

    def fail(_):
        raise error

    with embedded.connect(POLICY).run("bot") as run, pytest.raises(KeyError) as caught:
        run.guard("read", {}, fail)
    assert (caught.value, caught.value.__cause__) == (error, cause)
