"""Guarded Python functions."""

import asyncio
import inspect
import socket
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

import callgate
from callgate import ApprovalPending, NotPermitted, OutcomeUnknown, PolicyError, ResultWithheld, Unavailable, UsageError
from tests.support.world import eventually

POLICY = """
version: 1
name: desk
principals: {bot: [agent], dana: [finance]}
tools:
  refund: {effect: write, args: {order: string, amount: integer}}
  book: {effect: write, args: {price: decimal, at: string, guest: {name: string, tags: [string]}}}
  search: {effect: read, args: {text: string, limit: integer, after?: string}}
  act: {effect: write}
rules:
  - allow: [refund, book, act]
  - {allow: [search], when: args.limit <= 100}
  - {approve: [refund], when: args.amount > 200, by: finance}
"""
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


class Guest(BaseModel):
    name: str
    tags: list[str]


def states(run):
    return [action.state for action in run.artifact().actions]


def test_nothing_is_opened_until_first_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CALLGATE_DIR", raising=False)
    gate = callgate.connect(policy="policy.yaml")

    @gate.tool
    def refund(order: str, amount: int) -> str:
        return f"{order}: {amount}"

    assert list(tmp_path.iterdir()) == []
    (tmp_path / "policy.yaml").write_bytes(b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode())
    with pytest.raises(UsageError, match="outside a run"):
        refund("o", 1)
    with gate, gate.run("bot"):
        assert refund("o", amount=1) == "o: 1"
    assert (tmp_path / ".callgate" / "root.pub").exists()
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / ".callgate").rglob("*.json"))


def test_processes_that_start_at_once_share_one_deployment(embedded):
    embedded.policy_file.write_text(POLICY)
    code = """
        with callgate.connect(policy=sys.argv[1], directory=sys.argv[2]) as gate, gate.run("bot") as run:
            run.guard("act", {}, lambda _: did("act", gate.connection.trust.deployment.hex()))
    """
    processes = [embedded.python(code, embedded.policy_file, embedded.folder / "new") for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert (len(embedded.effects()), len(set(embedded.effects()))) == (4, 1)


def test_a_replaced_policy_file_is_refused_and_a_broken_one_changes_nothing(embedded):
    stricter = POLICY + "  - deny: [act]\n"
    for text in (POLICY, POLICY, stricter):
        embedded.connect(text).admin.keys()
    with pytest.raises(UsageError, match="callgate policy apply"):
        embedded.connect(POLICY).admin.keys()
    with pytest.raises(PolicyError, match=r"policy.yaml:\d+"):
        embedded.connect(POLICY + "  - alow: [act]\n").admin.keys()
    with pytest.raises(NotPermitted):
        embedded.call(embedded.connect().run("bot"), "act", {})
    assert embedded.apply(POLICY)
    assert embedded.call(embedded.connect(POLICY).run("bot"), "act", {}) == "done"


def test_the_tool_gets_fresh_typed_objects_made_from_the_decided_bytes(world):
    gate = world.connect(POLICY)

    @gate.tool(context=["db"])
    def book(db: socket.socket, price: Decimal, /, at: datetime, *, guest: Guest):
        return db, price, at, guest

    guest, at, db = Guest(name="Ann", tags=["a"]), datetime(2030, 1, 2, tzinfo=UTC), object()
    with gate.run("bot") as run:
        grant = book.request(db, Decimal("0.10"), at, guest=guest)
        guest.tags.append("added after the decision")
        assert book.execute(grant) == (db, Decimal("0.10"), at, Guest(name="Ann", tags=["a"]))
        args = {"price": "1", "at": "2030-01-02T00:00:00Z", "guest": {"name": "Bo", "tags": []}}
        assert run.call("book", args, db=db)[:3] == (db, 1, at)
        for bad in (args | {"at": "soon"}, args | {"db": "mine"}):
            with pytest.raises(NotPermitted):
                run.call(book, bad, db=db)
    assert eventually(lambda: states(run) == ["succeeded", "succeeded", "not_started", "blocked"])


def test_the_gate_judges_the_defaults_that_the_tool_will_run_with(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool
    def search(text: str, limit: int = 1000, after: str | None = None):
        return limit, after

    with gate.run("bot"):
        with pytest.raises(NotPermitted):
            search("x")
        with pytest.raises(NotPermitted):
            search("x", "10")
        assert search("x", 10) == search("x", 10, None) == (10, None)


def test_a_signature_that_cannot_be_guarded_or_contradicts_the_policy_fails_early(embedded):
    def loose(**options): ...
    def opaque(connection: socket.socket): ...
    def secret(password: SecretStr): ...
    def lazy():
        yield

    gate = embedded.connect(POLICY)
    for function, why in [(loose, "name each"), (opaque, "context="), (secret, "asterisks"), (lazy, "generator")]:
        with pytest.raises(UsageError, match=why):
            gate.tool(function)

    @gate.tool
    def refund(order: int, cents: int): ...

    with pytest.raises(UsageError) as fault, gate.run("bot"):
        pass
    assert all(part in str(fault.value) for part in ("declares amount", "takes cents", "order is number here"))


def test_a_guarded_function_looks_like_the_original_and_does_not_expose_it(embedded):
    gate = embedded.connect(POLICY)

    async def refund(order: "str", amount: int = 1) -> "Guest":
        """Refund an order."""

    guarded = gate.tool(refund)
    assert inspect.iscoroutinefunction(guarded)
    assert inspect.signature(guarded) == inspect.signature(refund, eval_str=True)
    assert (guarded.__name__, guarded.__doc__, inspect.unwrap(guarded)) == ("refund", "Refund an order.", guarded)


def test_async_tools_runs_and_approvers(world):
    gate = world.connect(POLICY)

    @gate.tool
    async def refund(order: str, amount: int) -> str:
        await asyncio.sleep(0)
        return world.did("refund", amount, callgate.current_call().key)

    @gate.tool
    def act() -> int:
        return threading.get_ident()

    async def approve():
        dana = gate.approver("dana")
        await dana.aapprove((await dana.apending(wait=20))[0])

    async def main():
        async with gate.run("bot", wait=20) as run:
            keys = await asyncio.gather(*(refund("o", amount) for amount in range(50)))
            assert len(set(keys)) == 50
            assert all(key.startswith(f"{run.id}/") for key in keys)
            assert (await asyncio.gather(run.call("refund", {"order": "o", "amount": 300}, id="big"), approve()))[0]
            assert await run.acall("act", {}) != threading.get_ident()
        return [verdict.state async for verdict in gate.verdicts() if verdict.call == "big"]

    assert asyncio.run(main()) == ["held", "approved", "running", "succeeded"]
    assert sorted(world.effects()) == [*range(50), 300]


def test_a_cancelled_tool_has_an_unknown_outcome(world):
    gate = world.connect(POLICY)

    @gate.tool
    async def act():
        started.set()
        await asyncio.sleep(60)

    async def main():
        async with gate.run("bot") as run:
            task = asyncio.create_task(act())
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        return run

    started = asyncio.Event()
    assert states(asyncio.run(main())) == ["unknown"]


def test_once_a_tool_has_started_nothing_reads_as_a_refusal(embedded):
    gate = embedded.connect(POLICY)

    def raising(error):
        def body(_):
            raise error

        return body

    with gate.run("bot") as run:
        with pytest.raises(KeyError, match="own"):
            run.guard("act", {}, raising(KeyError("its own error")))
        for inner in (NotPermitted(), Unavailable(), ApprovalPending(), ValueError(f"bad token {TOKEN}")):
            with pytest.raises(ResultWithheld, match="may have run") as withheld:
                run.guard("act", {}, raising(inner))
            assert withheld.value.__context__ is None
        with pytest.raises(OutcomeUnknown):
            run.guard("act", {}, raising(OutcomeUnknown()))
    assert states(run) == ["failed"] * 5 + ["unknown"]


def test_any_result_is_checked_and_a_masked_one_keeps_its_type(embedded):
    gate = embedded.connect(POLICY)

    @gate.tool
    def act() -> Guest:
        return Guest(name=f"uses {TOKEN}", tags=[])

    class Opaque:
        def __str__(self):
            return TOKEN

    with gate.run("bot") as run:
        assert act() == Guest(name="uses [masked]", tags=[])
        assert run.guard("act", {}, lambda _: Opaque()) == "[masked]"
        assert run.guard("act", {}, lambda _: iter([1, TOKEN])) == [1, "[masked]"]
        assert run.guard("act", {}, lambda _: {"rows": iter([1, 2])}) == {"rows": [1, 2]}
        for plain in (None, b"\xff\x00", float("inf"), {1, 2}):
            assert run.guard("act", {}, lambda _, plain=plain: plain) == plain
        mixed = run.guard("act", {}, lambda _: [b"\xff", b"key " + TOKEN.encode()])
        assert TOKEN not in str(mixed)


def test_a_tool_that_no_function_has_is_refused_on_the_record(embedded):
    with embedded.connect(POLICY).run("bot") as run:
        with pytest.raises(NotPermitted):
            run.call("invented", {})
        with pytest.raises(UsageError, match="no function has that name"):
            run.call("act", {})
    assert states(run) == ["blocked", "cancelled"]


def test_no_tool_is_given_the_path_of_the_policy_file_or_the_state_folder(embedded):
    copy = embedded.folder / "copy.yaml"
    copy.write_text(POLICY)
    for gate in (embedded.connect(POLICY), callgate.connect(policy=copy, directory=embedded.home.path)):
        gate.admin.keys()
    with gate, gate.run("bot") as run:
        for path in (embedded.policy_file, copy, embedded.home.root_key):
            with pytest.raises(NotPermitted):
                embedded.call(run, "search", {"text": str(path), "limit": 1})
        embedded.call(run, "search", {"text": str(embedded.folder / "notes.txt"), "limit": 1})


def test_an_async_agent_delegates_submits_and_ends(embedded):
    async def main():
        run = embedded.connect(POLICY).run("bot")
        child = await run.adelegate("dana", tools=["act"])
        child.cancel(await child.asubmit("act", {}))
        assert await child.aend()
        assert await run.aend()
        return states(child)

    assert asyncio.run(main()) == ["cancelled"]
