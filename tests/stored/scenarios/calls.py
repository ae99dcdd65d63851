"""Every move in a call's life, the answers to holds, and what can be wrong with a claim or a result."""

from contextlib import suppress

import callgate
from tests.stored.sample import HOUR, MINUTE, NOTHING, TOKEN

POLICY = """
version: 1
name: calls
principals: {bot: [agent], helper: [finance], dana: [finance], erin: [finance, security], worker: [shipper]}
grant_ttl: 2m
approvals: {resume_within: 30m, pending: 3}
tools:
  act: {effect: write, args: {n: integer, big?: boolean}, returns: string, timeout: 10m}
  taint: {effect: read, labels: [tainted]}
  ban: {effect: read, labels: [banned]}
  wipe: {effect: destructive, description: Two people must agree., pin: 0123abcd}
  ship: {effect: write, args: {n: integer}, executor: shipper}
  echo: {effect: read, args: {text?: any}}
  dump: {effect: read, large_results: true}
  bounded: {effect: read, bounds: {size: 1KiB, time: 10s, cost: 0.50}}
rules:
  - allow: ["*"]
  - {name: big, approve: [act], when: has(args.big), by: finance, within: 20m}
  - {name: tainted, approve: [act], when: '"tainted" in run.labels', by: security}
  - {name: banned, deny: [act], when: '"banned" in run.labels'}
  - {approve: [wipe], by: finance, quorum: 2}
  - {approve: [wipe], by: security, within: 1h}
"""


def play(sample):
    scope = sample.scope("calls", POLICY)
    moves(sample, scope)
    holds(sample, scope)
    claims(scope)
    results(scope)
    executors(sample, scope)
    masked(scope)
    through_the_client(sample)
    run = scope.run("tool-removed")
    call = run.claim("dump", {})
    scope.apply("version: 1\nname: no-tools\nprincipals: {bot: [agent]}\n")
    call.report()
    run.end()


def moves(sample, scope):
    reach = {
        "held": lambda run: run.ask("act", {"n": 1, "big": True}),
        "approved": lambda run: run.ask("act", {"n": 2, "big": True}).approve(),
        "granted": lambda run: run.ask("act", {"n": 3}),
        "running": lambda run: run.claim("act", {"n": 4}),
        "unknown": lambda run: run.claim("act", {"n": 5}).lose(),
        "not_started": lambda run: run.claim("act", {"n": 6}).give_up(),
    }
    decided, waiting = ("approved", "granted", "not_started"), ("held", "approved", "granted")
    started = ("running", "unknown")
    # From these states, with this done to the run, and then this to each call.
    plans = {
        "blocked": (decided, lambda run: run.call("ban", {}), lambda call: call.claim()),
        "held": (decided, lambda run: run.call("taint", {}), lambda call: call.claim().cancel()),
        "granted": (("approved", "not_started"), None, lambda call: call.ask().execute().report()),
        "running": (decided, None, lambda call: call.claim().report()),
        "rejected": (("held", "approved"), None, lambda call: call.reject(note="no")),
        "cancelled": (waiting, None, lambda call: call.cancel()),
        "revoked": (waiting, lambda run: run.revoke(), None),
        "expired": ((*waiting, "running"), lambda run: sample.wait(HOUR), None),
        "succeeded": (started, None, lambda call: call.report()),
        "failed": (started, None, lambda call: call.fail()),
        "withheld": (started, None, lambda call: call.report(7)),
        "not-started": (started, None, lambda call: call.give_up()),
    }
    for name, (states, to_run, to_call) in plans.items():
        run = scope.run(f"to-{name}")
        made = [reach[state](run) for state in states]
        if to_run:
            to_run(run)
        for call in made if to_call else ():
            to_call(call)
        run.end()


def holds(sample, scope):
    run = scope.run("holds")
    run.child("holds-child").end()
    call = run.ask("wipe", {})
    run.ask("wipe", {})
    run.end()
    call.approve("worker").approve("helper").approve(hold=1).approve().approve().approve("erin", "checked")
    call.claim().report().approve().cancel()
    run.new("wipe", {}, "absent").cancel()
    refused = run.ask("act", {"n": 1, "big": True}).reject()
    run.ask("act", refused.args)
    held = [run.ask("act", {"n": n, "big": True}) for n in range(2, 6)]
    held[0].cancel("admin")
    held[1].cancel("helper")
    scope.freeze(tool="act")
    held[1].approve()
    scope.freeze(False, tool="act")
    held[1].approve().claim().give_up()
    sample.wait(HOUR)
    held[1].claim()
    run.ask("act", refused.args).cancel()
    run.end()


def claims(scope):
    run = scope.run("claims")
    call = run.claim("act", {"n": 1}, trace=f"00-{'1' * 32}-{'2' * 16}-01")
    call.report(nonce=b"another nonce...").report().report().claim()
    run.ask("act", {"n": 2}, call.id)
    run.ask("act", {"n": 3}).ask().execute(nonce=b"short").cancel()
    run.new("act", {"n": 4}).execute()
    overtaken = run.nonce()
    run.new("act", {"n": 5}).give_up(nonce=overtaken).claim(nonce=overtaken)
    run.ask("act", {"n": 6}, by="helper")
    run.ask("act", {"n": 7}, "")
    run.ask("a\ntool", {})
    run.ask("undeclared", {})
    run.ask("echo", NOTHING, oversize=9 << 20)
    for payload in (NOTHING, b"{", b'{"text":1,"text":2}', b'{"text":NaN}', b'{"text":"\xff"}', b"[]"):
        run.ask("echo", payload)
    run.ask("echo", b'{"text":' + b"[" * 70 + b"]" * 70 + b"}")
    run.end(b"{")
    run.end()
    run.ask("echo", {})


def results(scope):
    run = scope.run("results")
    run.call("bounded", {}, "fits", elapsed=5, cost="0.25")
    run.call("bounded", {}, "x" * 1100, elapsed=MINUTE, cost="0.75")
    run.call("bounded", {}, cost="-1")
    for tool in ("dump", "echo"):
        run.call(tool, {}, {"sha256": "0" * 64}, oversize=9 << 20)
    for result in (NOTHING, b"{", None, {"isError": True}, {"success": False}, {"error": "no"}, '{"cut": "of'):
        run.call("echo", {}, result)
    run.claim("echo", {}).fail("timed out", lost=True)
    lost = run.claim("act", {"n": 1}).fail("timed out", lost=True)
    run.claim("act", lost.args)
    lost.resolve("succeeded", by="bot").resolve("succeeded", "the target has it").resolve("failed")
    late = run.claim("act", {"n": 2}).lose()
    run.end()
    late.resolve("failed")


def executors(sample, scope):
    run = scope.run("executors")
    run.claim("ship", {"n": 1})
    first, second = run.ask("ship", {"n": 2}), run.ask("ship", {"n": 3})
    first.execute().execute(by="worker")
    run.end()
    run.ask("ship", {"n": 4})
    run.child("too-late")
    first.report(by="worker")
    second.execute(by="worker").report(by="worker", time=sample.now() - HOUR)


def masked(scope):
    run = scope.run("masked", about={"request": f"Use {TOKEN} for this", "target": "a repository"})
    run.ask("echo", {"text": TOKEN})
    run.ask("undeclared", {"text": TOKEN})
    run.call("echo", {}, {"found": f"the key is {TOKEN}", TOKEN: [TOKEN]})
    run.call("echo", {}, [TOKEN] * 10_001)
    run.claim("echo", {}).fail(f"{TOKEN} was refused")
    run.ask("wipe", {}).reject(note=f"you pasted {TOKEN}")
    run.claim("act", {"n": 1}).lose().resolve("failed", f"checked with {TOKEN}")
    run.end({"text": f"I used {TOKEN}", "claims": []})


def through_the_client(sample):
    """The Python client's own events: a dated run id, random ids and salts, and an exception as it reports one."""

    def broken(_):
        raise LookupError(f"there is no {TOKEN}")

    with sample.connect("calls") as gate, gate.run("bot", request="Say hello") as run:
        run.guard("echo", {"text": "hello"}, lambda args: args)
        with suppress(Exception):
            run.guard("echo", {}, broken)
        with suppress(callgate.ApprovalPending):
            run.guard("act", {"n": 1, "big": True}, lambda _: "done", id="from-python")
        gate.approver("dana").approve("from-python", note="checked")
        run.guard("act", {"n": 1, "big": True}, lambda _: "done", id="from-python")
        run.conclude("I said hello.", [{"action": "echo", "args": {"text": "hello"}}])
