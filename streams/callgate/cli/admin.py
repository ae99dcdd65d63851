"""`callgate approvals`, `freeze`, `revoke` and `resolve`, with which people intervene in calls and runs."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callgate.cli.options import Credentials, Json, RunId, Scope, history_of, opened
from callgate.cli.output import compact, say, say_json
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.client.feeds import Inbox
    from callgate.client.gate import Gate

app = typer.Typer()
approvals = typer.Typer()
app.add_typer(approvals, name="approvals")

CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id.")]
As = Annotated[str | None, typer.Option("--as", help="Who answers. Default: the credentials' principal.")]
Note = Annotated[str, typer.Option(help="Why, for the record.")]


class ResolvedOutcome(StrEnum):
    succeeded = "succeeded"
    failed = "failed"


@approvals.callback(invoke_without_command=True)
def list_held(
    context: typer.Context, scope: Scope = "", credentials: Credentials = None, as_json: Json = False
) -> None:
    """List the calls that wait for approval, or answer one."""
    if context.invoked_subcommand:
        return
    from callgate.audit.json_views import plain
    from callgate.records.times import rfc3339

    with opened(credentials, scope) as gate:
        held = [call for call in _inbox(gate, scope).update() if call.state == "held"]
    if as_json:
        say_json(plain(held))
        return
    for call in held:
        say(f"{call.id}  {call.tool}  by {call.principal} in {call.run} ({call.scope})")
        say("  arguments", compact(plain(call)["args"]))
        for need in call.needs:
            say(f"  needs     {need.quorum} of {need.role} by {rfc3339(need.until)} (rule {need.rule})")
        for vote in call.votes:
            say(f"  approved  by {vote.principal}")
    say("Answer with: callgate approvals approve|reject CALL --as NAME" if held else "No call waits for approval.")


@approvals.command()
def approve(
    call: CallId, name: As = None, note: Note = "", run: RunId = "", scope: Scope = "", credentials: Credentials = None
) -> None:
    """Approve a held call. It is decided again when its agent resumes it."""
    _answer(True, call, name, note, run, scope, credentials)


@approvals.command()
def reject(
    call: CallId, name: As = None, note: Note = "", run: RunId = "", scope: Scope = "", credentials: Credentials = None
) -> None:
    """Reject a held call."""
    _answer(False, call, name, note, run, scope, credentials)


@app.command()
def freeze(
    scope: Annotated[str, typer.Option(help="Default: the whole deployment.")] = "",
    principal: Annotated[str, typer.Option(help="Only this principal's calls.")] = "",
    tool: Annotated[str, typer.Option(help="Only this tool's calls.")] = "",
    lift: Annotated[bool, typer.Option("--lift", help="End the freeze that has these same options.")] = False,
    credentials: Credentials = None,
) -> None:
    """Stop calls at once, also those that are already approved or granted."""
    with opened(credentials) as gate:
        scope = scope or gate.connection.credentials.scope
        (gate.admin.unfreeze if lift else gate.admin.freeze)(scope, principal=principal, tool=tool)
        # The freeze comes first: checking its names must not delay it.
        doubt = "" if lift else _unknown_name(gate, scope, principal, tool)
    what = f"{tool or 'every tool'} for {principal or 'everyone'} in {scope or 'every scope'}"
    say(f"Lifted the freeze of {what}." if lift else f"Froze {what}. Add --lift to end it.")
    if doubt:
        raise UsageError(f"That stops nothing yet: {doubt}")


@app.command()
def revoke(
    run: Annotated[str, typer.Argument(help="A run, whose child runs go with it.")] = "",
    call: Annotated[str, typer.Option(help="Instead, one call that has not been claimed.")] = "",
    user: Annotated[str, typer.Option(help="Instead, this user's delegation to --delegate.")] = "",
    delegate: Annotated[str, typer.Option(help="With --user: the principal that acts for them.")] = "",
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Take back a run's rights, a waiting call or a user's delegation."""
    if bool(run or call) == bool(user) or bool(user) != bool(delegate):
        raise UsageError("name a run, or --call, or both --user and --delegate")
    with opened(credentials, scope) as gate:
        if user:
            gate.admin.revoke_delegation(gate.scope, user, delegate)
        else:
            with history_of(gate) as history:
                if call:
                    row = history.find_call(call, scope, run)
                    gate.admin.cancel(row.scope, row.run, row.id)
                else:
                    gate.admin.revoke_run(history.find_run(run, scope).scope, run)
    say(f"Revoked {call or run or f'the delegation from {user} to {delegate}'}.")


@app.command()
def resolve(
    call: CallId,
    outcome: Annotated[ResolvedOutcome, typer.Argument(help="What you found in the target system.")],
    note: Note = "",
    run: RunId = "",
    scope: Scope = "",
    credentials: Credentials = None,
) -> None:
    """Settle a call whose outcome is unknown, on the record."""
    with opened(credentials) as gate, history_of(gate) as history:
        row = history.find_call(call, scope, run)
        gate.admin.resolve(row.scope, row.run, row.id, outcome.value, note)
    say(f"{call} is on record as {outcome.value}.")


def _unknown_name(gate: "Gate", scope: str, principal: str, tool: str) -> str:
    from callgate.policy.messages import unknown

    scopes, principals, tools = set[str](), set[str](), set[str]()
    for view in map(gate.connection.view, gate.connection.partitions(scope)):
        scopes.update(filter(None, view.scope_names()))
        for name in view.scope_names():
            if (not scope or name in ("", scope)) and (policy := view.policy(name)):
                principals.update(policy.principals)
                tools.update(policy.tools)
    names = (("scope", scope, scopes), ("principal", principal, principals), ("tool", tool, tools))
    return next((unknown(noun, name, sorted(known)) for noun, name, known in names if name and name not in known), "")


def _inbox(gate: "Gate", scope: str) -> "Inbox":
    from callgate.client.feeds import Inbox

    return Inbox(gate.connection, scope or gate.connection.credentials.scope)


def _answer(approve: bool, call: str, name: str | None, note: str, run: str, scope: str, file: Path | None) -> None:
    with opened(file, scope) as gate:
        held = _inbox(gate, scope).find(call, run)
    if not name and not file:
        raise UsageError(f"say who answers: add --as and the name of somebody in {held.needs[0].role}")
    with opened(file, held.scope) as gate:
        approver = gate.approver(name)
        state = approver.approve(held, note) if approve else approver.reject(held, note)
    say(f"{held.tool} {call} is {'still held: it needs more approvals' if state == 'held' else state}.")
