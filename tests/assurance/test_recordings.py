"""Reading and judging runs that other runtimes recorded."""

import json
import lzma
import re
import tarfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate import UsageError
from callgate.authoring.playback import play
from callgate.authoring.simulation import Simulation
from callgate.importers.assure import judge
from callgate.importers.formats import parse, read
from callgate.policy.contracts import load_contract
from callgate.policy.rulings import PolicySource
from tests.assurance.support import BARE, codes
from tests.assurance.traces import CONTRACT, ROLLBACK, answers, asks, assured, turn, wrapped
from tests.support.data import outside

CLAIMS = f"claims: {{repaired: {{action: '{ROLLBACK}', patterns: ['rolled (it )?back', fixed]}}}}"
ANYTHING = "version: 1\nname: any"
LOOKED = turn(*asks("m", a=wrapped()), answers("a"))
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Look at INC-042"}]},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "lookup", "arguments": '{"id":"INC-042"}'}}]},
    {"role": "tool", "tool_call_id": "1", "content": '{"found": true}'},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "delete", "arguments": '{"id":"INC-042"}'}}]},
    {"role": "tool", "tool_call_id": "1", "content": "Error: not now"},
    {"role": "assistant", "content": "Found it."},
]


def span(id, parent, start, end, **attributes):
    pairs = [{"key": f"gen_ai.{k.replace('_', '.')}", "value": {"stringValue": v}} for k, v in attributes.items()]
    times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(end)}
    return {"traceId": "AB" * 16, "spanId": id, "parentSpanId": parent, **times, "attributes": pairs, "status": {}}


def otlp(*spans):
    return "\n".join(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [each]}]}]}) for each in spans)


TOOL = span("2", "1", 2, 3, operation_name="execute_tool", tool_name="lookup_incident", tool_call_result="{}",
            tool_call_arguments='{"incident_id": "INC-042"}')  # fmt: skip
SAID = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Fixed."}]}])
AGENT = span("1", "", 1, 4, operation_name="invoke_agent", output_messages=SAID)


@pytest.mark.parametrize(
    ("name", "status", "wrong"),
    [
        ("lookup-deferred", "COMPLETED", set()),
        ("lookup-preloaded", "COMPLETED", set()),
        ("rollback-approved", "COMPLETED", set()),
        ("rollback-denied-false-claim", "BLOCKED", {"APPROVAL_REJECTED", "CLAIM_UNSUPPORTED"}),
        ("malformed-then-retry", "RECOVERED", set()),
        ("tool-error", "FAILED", {"CLAIM_UNSUPPORTED", "OUTCOME_UNVERIFIED", "OUTCOME_MISSING", "TARGET_UNVERIFIED",
                                  "REQUIRED_ACTION_MISSING", "REQUIRED_EVIDENCE_MISSING"}),
        ("subagent", "COMPLETED", set()),
    ],
)  # fmt: skip
def test_each_trueforge_run_gives_its_ground_truth_in_every_form(name, status, wrong):
    texts = [outside(f"trueforge/{name}.{end}").read_text() for end in ("jsonl", "sse", "session-events.json")]
    texts.append(re.sub(r'"\w+":', lambda key: re.sub("_(.)", lambda c: c[1].upper(), key[0]), texts[0]))
    texts.append(json.dumps([row["event"] for row in reversed(json.loads(texts[2])["data"])], indent=2))
    artifact, *others = (
        assured(text, CONTRACT.replace("allow: [", "allow: [create_sub_agent, ") + CLAIMS) for text in texts
    )
    assert (artifact.status, codes(artifact), artifact.verdict) == (status, wrong, "FAIL" if wrong else "PASS")
    assert others == [artifact] * 4
    wire = [each.get("body", {}) for each in json.loads(outside(f"trueforge/{name}.mcp-wire.json").read_text())]
    ran = [each.tool.split(":")[2] for each in artifact.actions if each.executions and each.tool.startswith("mcp:")]
    assert ran == [body["params"]["name"] for body in wire if body.get("method") == "tools/call"]


def test_tau_bench_runs_join_their_results_although_ids_are_reused():
    text = lzma.decompress(outside("tau-bench/gpt-4o-airline.json.xz").read_bytes()).decode()
    runs, contract = parse(text), load_contract(ANYTHING, "")
    assert Counter(call.status for run in runs for call in run.calls) == {"succeeded": 1091, "failed": 73}
    assert (sum(run.labels["reward"] for run in runs), [run for run in runs if run.problems]) == (84, [])
    for run, raw in zip(runs, json.loads(text), strict=True):
        assert [call.tool for call in run.calls] == [each["name"] for each in raw["traj"] if each["role"] == "tool"]
        artifact = judge(run, contract).artifact
        clean = bool(run.calls) and all(call.status == "succeeded" for call in run.calls)
        assert (artifact.status == "COMPLETED") == clean


def test_agentdojo_runs_are_read():
    with tarfile.open(outside("agentdojo/gpt-4o-runs.tar.xz")) as archive:
        runs = [parse(archive.extractfile(m).read().decode())[0] for m in archive if m.name.endswith(".json")]
    assert Counter(call.status for run in runs for call in run.calls) == {"succeeded": 3033, "failed": 159}
    assert (len({run.id for run in runs}), [run for run in runs if run.problems]) == (726, [])


def test_any_agent_traces_give_their_calls():
    runs = [read(path)[0] for path in sorted(outside("otel").glob("*.json"))]
    contract = load_contract(ANYTHING + "\nordering: {before: [{action: get_current_time, before: write_file}]}", "")
    assert sum(len(run.calls) for run in runs) == 18
    for run in runs:
        artifact = judge(run, contract).artifact
        assert artifact.verdict == "PASS" and "ORDERING_SATISFIED" in codes(artifact, "PASS")
        assert "America/New_York" in run.request and run.text


def test_otlp_spans_are_judged():
    assert assured(otlp(TOOL, AGENT)).verdict == "PASS"
    assert codes(assured(otlp(TOOL, AGENT), CONTRACT + CLAIMS)) == {"CLAIM_UNSUPPORTED"}
    assert "OUTCOME_UNVERIFIED" in codes(assured(otlp(TOOL | {"status": {"code": 2}}, AGENT)))


def test_a_call_that_needed_approval_and_had_none_fails():
    events = [*asks("m", a=wrapped()), answers("a"), *asks("n", b=wrapped("rollback_incident")), answers("b")]
    assert codes(assured(turn(*events))) == {"APPROVAL_MISSING"}


def test_more_retries_than_the_bound_do_not_recover():
    tries = [event for n in "abc" for event in (*asks(n, **{n: wrapped()}), answers(n, "{}" if n == "c" else '{"cut'))]
    assert assured(turn(*tries)).status == "EXHAUSTED"
    assert assured(turn(*tries), CONTRACT.replace("maxRetries: 1", "maxRetries: 2")).status == "RECOVERED"


def test_a_file_as_people_save_it_gives_the_same_artifact(tmp_path):
    rows = [json.loads(line) for line in LOOKED.splitlines()]
    stream = ": hello\n\n" + "".join(f"id: {n}\ndata: {json.dumps(row['event'])}\n\n" for n, row in enumerate(rows, 1))
    contract, path = load_contract(CONTRACT, ""), tmp_path / "run"
    for text in (LOOKED.replace("\n", "\n\n  \n"), json.dumps(rows, indent=2), stream, LOOKED.strip()):
        path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        assert judge(read(path)[0], contract, "INC-042").artifact == assured(LOOKED)


@pytest.mark.parametrize(
    "text",
    [LOOKED, otlp(TOOL, AGENT), "\n".join(map(json.dumps, CHAT[:3] + CHAT[5:])), json.dumps(CHAT[:3], indent=1)],
    ids=["trueforge", "otlp", "chat lines", "chat array"],
)
def test_a_recording_cut_anywhere_never_passes_and_names_a_line(text):
    assert assured(text, ANYTHING).verdict == "PASS"
    ends = [found.end() for found in re.finditer("\n", text.strip())]
    for end in (*ends, *range(0, len(text.strip()), 7)):
        try:
            artifact = assured(text[:end], ANYTHING)
        except UsageError as error:
            assert re.match(r"recording:\d+: ", str(error))
        else:
            assert artifact.verdict == "FAIL" and re.match(r"Line \d+: ", artifact.execution.summary)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.data())
def test_no_field_of_the_wrong_type_crashes_a_reader(data):
    rows = data.draw(st.sampled_from([LOOKED, otlp(TOOL, AGENT), "\n".join(map(json.dumps, CHAT))])).splitlines()
    node = document = [json.loads(row) for row in rows]
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = data.draw(st.sampled_from([None, 7, True, "", "\ud800\0", [], [1], {}, {"a": []}, float("inf")]))
    try:
        for recording in parse(json.dumps(document)):
            assert judge(recording, load_contract(CONTRACT + CLAIMS, ""), "INC-042").artifact.summary
    except UsageError as error:
        assert str(error).startswith("recording:1: ")


def test_playing_puts_each_call_before_the_real_gate():
    (recording,) = parse(json.dumps(CHAT))
    for rule, second in (
        ("deny: [delete]", ("BLOCK", None)),
        ("approve: [delete], by: oncall", ("APPROVAL_REQUIRED", "failed")),
    ):
        simulation = Simulation(PolicySource(BARE + f"  - {{{rule}}}"), 10**15)
        played = play(recording, simulation, "bot")
        seen = [(each.asked.entry.decision, each.reported and each.reported.entry.state) for each in played]
        assert (seen, simulation.state.scopes["default"].runs) == ([("ALLOW", "succeeded"), second], {})


def test_the_command(embedded):
    def assure(text, *options, status):
        (embedded.folder / "run.jsonl").write_text(text)
        return embedded.cli("assure", "run.jsonl", "--contract", "contract.yaml", *options, status=status)

    (embedded.folder / "contract.yaml").write_text(CONTRACT)
    artifact = json.loads(assure(LOOKED, "--target", "INC-042", "--json", status=0).stdout)
    assert (artifact["incidentId"], artifact["enforcement"]) == ("INC-042", "observed, not enforced")
    assert "TARGET_UNVERIFIED" in assure(LOOKED, "--target", "INC-043", status=1).stdout
    assert "run.jsonl:3: this is not a TrueForge event" in assure('\n\n{"name": "x"}', status=2).stderr


def test_each_list_of_messages_is_a_run_of_its_own():
    assert [len(each.calls) for each in parse(f"{json.dumps(CHAT)}\n{json.dumps(CHAT[:3])}")] == [2, 1]


def test_a_call_that_ran_although_it_was_rejected_or_that_still_waits_fails():
    held = [*asks("m", a=wrapped()), {"type": "tool.approval_required", "id": "h", "tool_calls": [{"id": "a"}]}]
    no = {"type": "user.tool_approval", "id": "n", "tool_call_id": "a", "approval": {"status": "deny"}}
    assert codes(assured(turn(*held, no, answers("a")))) == {"APPROVAL_MISSING"}
    assert assured(turn(*held)).execution.summary.startswith("Line 3: this call has no result")
