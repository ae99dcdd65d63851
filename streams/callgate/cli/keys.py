"""`callgate keys`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from callgate.cli.options import Credentials, Json, Scope, opened
from callgate.cli.output import say, say_json, table
from callgate.errors import UsageError

if TYPE_CHECKING:
    from callgate.client import credentials as files
    from callgate.client.gate import Gate
    from callgate.records.events import KeyKind

app = typer.Typer(help="Add, list, rotate and revoke keys.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The principal, as the policy names it.")]
Out = Annotated[Path | None, typer.Option(help="Where to write the credentials. Default: in the state folder.")]
KeyScope = Annotated[str, typer.Option("--scope", help="The tenant or team. '*': every scope.")]


class Kind(StrEnum):
    agent = "agent"
    approver = "approver"
    executor = "executor"
    source = "source"


class Role(StrEnum):
    gate = "gate"
    admin = "admin"


@app.command()
def add(
    name: Name,
    scope: KeyScope = "",
    kind: Annotated[list[Kind] | None, typer.Option(help="What the key may do; repeat it for several.")] = None,
    out: Out = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Make and register a key (an agent's, unless --kind says otherwise), and write its credentials file."""
    with opened(credentials) as gate:
        scope = _scope(gate, scope)
        path = _vacant(out or _default_file(gate, scope, name))
        kinds = cast("list[KeyKind]", [each.value for each in kind or [Kind.agent]])
        _write(gate.admin.add_key(name, scope, kinds), path, as_json)


@app.command("list")
def list_keys(scope: Scope = "", credentials: Credentials = None, as_json: Json = False) -> None:
    """List the registered keys."""
    with opened(credentials) as gate:
        keys = gate.admin.keys(scope or gate.connection.credentials.scope)
    rows = [(holder.principal, where or "*", sorted(holder.kinds), key.hex()) for where, key, holder in keys]
    if as_json:
        say_json([dict(zip(("principal", "scope", "kinds", "key"), row, strict=True)) for row in rows])
    else:
        table(["PRINCIPAL", "SCOPE", "KINDS", "KEY"], [(*row[:2], ",".join(row[2]), row[3]) for row in rows])


@app.command()
def rotate(
    name: Name, scope: KeyScope = "", out: Out = None, credentials: Credentials = None, as_json: Json = False
) -> None:
    """Give a principal a new key of the same kinds, then revoke their old ones."""
    with opened(credentials) as gate:
        scope = _scope(gate, scope)
        old = _keys_of(gate, scope, name)
        kinds = cast("list[KeyKind]", sorted(set().union(*old.values())))
        _write(gate.admin.add_key(name, scope, kinds), out or _default_file(gate, scope, name), as_json)
        for key in old:
            gate.admin.revoke_key(key, scope)


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="A principal, or one public key in hex (a gate's or admin's too).")],
    scope: KeyScope = "",
    credentials: Credentials = None,
) -> None:
    """Revoke all of a principal's keys, or one key. A revoked key never comes back."""
    import re

    with opened(credentials) as gate:
        if re.fullmatch("[0-9a-fA-F]{64}", name):
            keys, scope = [bytes.fromhex(name)], scope.strip("*") or gate.connection.credentials.scope
        else:
            scope = _scope(gate, scope)
            keys = list(_keys_of(gate, scope, name))
        if gate.connection.credentials.signer().key in keys:
            raise UsageError("that is the key in use: certify another admin, and revoke this one with that")
        for key in keys:
            gate.admin.revoke_key(key, scope)
            say(f"Revoked {key.hex()}")


@app.command()
def certify(
    role: Role,
    name: Annotated[str, typer.Argument(help="What the ledger will call it.")],
    out: Annotated[Path, typer.Option(help="Where to write the credentials.")],
    scope: Annotated[str, typer.Option(help="The only scope that this admin may act in.")] = "",
    root_key: Annotated[Path | None, typer.Option(help="Default: root.key in the state folder.")] = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Make credentials for a gate or an admin with the root key. It needs no broker, so it works offline."""
    from callgate.client import home
    from callgate.client.credentials import read_credentials
    from callgate.proof.keys import SecretKey

    known = read_credentials(credentials) if credentials else home.Home().credentials()
    root = SecretKey.from_text((root_key or home.Home().root_key).read_text(encoding="utf-8-sig", errors="replace"))
    if scope and role is Role.gate:
        raise UsageError("a gate serves every scope: leave out --scope")
    made = home.certify(known.trust(), root, role.value, name, scope, known.address, known.prefix)
    _write(made, _vacant(out), as_json)


def _scope(gate: "Gate", scope: str) -> str:
    return "" if scope == "*" else scope or gate.scope


def _keys_of(gate: "Gate", scope: str, name: str) -> dict[bytes, frozenset[str]]:
    keys = {key: each.kinds for where, key, each in gate.admin.keys(scope) if (where, each.principal) == (scope, name)}
    if not keys:
        raise UsageError(f"{name} has no key in the scope {scope or '*'}: `callgate keys list` shows who has")
    return keys


def _default_file(gate: "Gate", scope: str, name: str) -> Path:
    from callgate.client.home import Home

    return Home(gate.folder).key_file(scope, name)


def _vacant(path: Path) -> Path:
    if path.exists():
        raise UsageError(f"{path} exists: use `callgate keys rotate`, or choose another file with --out")
    return path


def _write(made: "files.Credentials", path: Path, as_json: bool) -> None:
    from callgate.client.credentials import write_secret

    write_secret(path, made.text(), overwrite=True)
    key = made.signer().key.hex()
    if as_json:
        say_json({"principal": made.principal, "scope": made.scope, "key": key, "file": str(path)})
    else:
        say(f"Wrote {path} (key {key}). Give it to {made.principal} as CALLGATE_CREDENTIALS.")
