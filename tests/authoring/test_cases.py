"""`policy test` and `callgate.testing`."""

import json
import re
from datetime import datetime
from pathlib import Path

import pytest

from callgate import PolicyError, testing
from tests.authoring.support import cli

POLICY = """
version: 1
name: desk
expires: 2100-01-01
principals: {bot: [agent], helper: [agent], ann: [agent], dana: [finance], lee: [finance], runner: [runner]}
facts: {vip: {from: [finance]}}
tools:
  look: {effect: read, args: {id: string}, returns: {id: string}, bounds: {time: 1s, cost: 1}}
  pay: {effect: write, args: {to: string, amount: decimal}}
  ship: {effect: write, executor: runner}
  old: {effect: write}
rules:
  - {name: work, allow: [look, ship], roles: [agent]}
  - {name: vips, allow: [pay], when: 'seen("vip", args.to)'}
  - {name: large, approve: [pay], when: args.amount > 1, by: finance, quorum: 2}
limits:
  - {name: budget, tools: [pay], sum: args.amount, when: args.amount <= 1, max: 0.3, window: 1h}
observe: {tools: [old], until: 2099-01-01}
"""
SEQUENCES = """
principal: bot
cases:
  - name: facts expire, and sums are exact
    steps:
      - fact: {from: dana, set: vip, key: a, ttl: 1m}
      - {call: pay, args: {to: a, amount: 0.1}}
      - {call: pay, args: {to: a, amount: 0.2}}
      - {call: pay, args: {to: a, amount: 0.01}, expect: block, rule: budget}
      - wait: 2h
      - {call: pay, args: {to: a, amount: 0.01}, expect: block, rule: vips}
  - name: a quorum, and a fact for one run
    steps:
      - {fact: {from: dana, set: vip, key: a}, in: main}
      - &pay {call: pay, args: {to: a, amount: 5}, expect: hold, rule: large}
      - approve: dana
      - *pay
      - approve: lee
      - start: {name: other}
      - {<<: *pay, expect: block, rule: vips}
      - {<<: *pay, expect: allow, in: main}
  - name: delegation narrows
    steps:
      - {start: {on_behalf_of: ann}, expect: block}
      - consent: {user: ann, to: bot, ttl: 1h}
      - start: {on_behalf_of: ann}
      - delegate: {principal: helper, tools: [look]}
      - {call: look, args: {id: a}}
      - {call: ship, expect: block}
  - name: results
    steps:
      - {call: look, args: {id: a}, result: {id: 1}, expect: withhold, code: result-schema}
      - {call: look, args: {id: a}, took: 2s, expect: withhold, rule: time}
      - {call: look, args: {id: a}, result: {id: a}, cost: 1.5, expect: withhold, rule: cost}
      - {call: look, args: {id: a}, error: not found}
      - call: ship
      - {call: old, would: block}
  - name: observing ends
    now: 2099-06-01
    steps: [{call: old, expect: block}]
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "p.yaml").write_text(POLICY)
    return tmp_path / "p.yaml"


def beside(policy, text):
    policy.with_name("p.test.yaml").write_bytes(text.encode())
    return policy


@pytest.mark.parametrize("saved", [SEQUENCES, "\ufeff" + SEQUENCES.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_sequences(policy, saved):
    assert cli("policy", "test", beside(policy, saved)).stdout == "5 passed, 0 failed.\n"
    assert cli("policy", "test", policy.with_name("p.test.yaml")).stdout == "5 passed, 0 failed.\n"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{call: pay, args: {to: a, amount: 1}}", "expected allow; got block, no-allow (vips)"),
        ("{call: ship, expect: block}", "expected block; got allow by work"),
        ("{call: ship, rule: vips}", "expected allow, rule vips"),
        ("{call: pay, args: {to: a, amount: 1}, expect: block, code: denied}", "expected block, code denied"),
        ("{call: shipp, expect: block}", "say so with code: unknown-tool"),
        ("{call: pay, args: {too: a}, expect: block}", "say so with code: schema"),
        ("{call: old, expect: block}", "only observed"),
        ("{approve: dana, expect: block}", "no call is held"),
    ],
)
def test_a_failure_names_its_line(policy, step, message):
    beside(policy, f"principal: bot\ncases:\n  - name: one\n    steps:\n      - call: ship\n      - {step}\n")
    [failure] = json.loads(cli("policy", "test", policy, "--json", status=1).stdout)["failed"]
    assert (failure["case"], failure["line"]) == ("one", 6)
    assert message in failure["message"]
    for check in (testing.cases(policy)[0].check, lambda: testing.check(policy)):
        with pytest.raises(AssertionError, match=r"p\.test\.yaml:6"):
            check()


def test_a_run_that_never_started_is_not_a_refusal(policy):
    beside(policy, "cases: [{name: a, run: {principal: bott}, steps: [{call: ship, expect: block}]}]")
    assert "unknown-principal" in cli("policy", "test", policy, status=1).stdout


def test_rules_that_no_case_fired_are_reported(policy):
    beside(policy, "{principal: bot, cases: [{name: a, steps: [call: ship]}]}")
    assert "No case fired: budget, large, vips" in cli("policy", "test", policy).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: there are no cases"),
        ("cases: []", "1: there are no cases"),
        ("cases:\n- name: a\n  steps: []", "3: steps is an empty list"),
        ("cases:\n- name: a\n  steps:\n  - {call: ship, expct: block}", '4: unknown key "expct"; did you mean'),
        ("cases:\n- name: a\n  steps:\n  - {call: ship, expect: deny}", '4: unknown expect "deny"'),
        ("cases:\n- name: a\n  steps:\n  - {call: ship, wait: 1s}", "4: a step has exactly one of"),
        ("cases:\n- name: a\n  steps:\n  - {wait: 1s, expect: block}", "4: expect would do nothing"),
        ("cases:\n- name: a\n  steps:\n  - {call: ship, in: b}", '4: unknown run "b"'),
        ("cases:\n- name: a\n  steps:\n  - wait: 1s", "3: the case only waits"),
        ("cases:\n- &a {name: a, steps: [call: ship]}\n- *a", "2: another case is named"),
    ],
)
def test_a_file_that_would_test_nothing_does_not_load(policy, text, message):
    assert f"p.test.yaml:{message}" in cli("policy", "test", beside(policy, text), status=2).stderr
    with pytest.raises(PolicyError):
        testing.cases(policy)


def test_no_file_of_cases_is_an_error(policy):
    assert "has no cases" in cli("policy", "test", policy, status=2).stderr


def test_the_fluent_form(policy):
    trial, token = testing.trial(policy), "ghp" + "_" + "a1B2c3" * 6
    run = trial.run("bot")
    assert run.call("look", {"id": "a"}, result={"id": token}).expect("allow").result == {"id": "[masked]"}
    trial.give("dana", "vip", "a").expect("allow")
    run.call("pay", {"to": "a", "amount": 5}).expect("hold", rule="large")
    trial.reject("dana").expect("allow")
    run.call("pay", {"to": "a", "amount": 5}).expect("block")
    testing.trial(policy, now=datetime(2101, 1, 1)).run("bot").started.expect("block")


def test_the_manuals_cases_pass_on_the_starter(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "writing-policies.md").read_text()
    cli("policy", "propose", tmp_path / "p.yaml", "--starter", "support-desk")
    cases = next(text for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL) if "cases:" in text)
    assert testing.check(beside(tmp_path / "p.yaml", cases)).passed
