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
    from callgate.proof.keys import SecretKey
    from callgate.records.events import KeyKind

app = typer.Typer(help="Add, list, rotate and revoke keys.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The principal, as the policy names it.")]
Out = Annotated[Path | None, typer.Option(help="Where to write the credentials. Default: in the state folder.")]
RootKey = Annotated[Path | None, typer.Option(help="Default: root.key in the state folder.")]
KeyScope = Annotated[str, typer.Option("--scope", help="The tenant or team. '*': every scope.")]
Url = Annotated[str, typer.Option(help="The address of `callgate serve`, for a holder who cannot reach the log.")]


class Kind(StrEnum):
    agent = "agent"
    approver = "approver"
    executor = "executor"
    source = "source"


Kinds = Annotated[list[Kind] | None, typer.Option(help="What the key may do; repeat it for several.")]


class CertifiedRole(StrEnum):
    gate = "gate"
    admin = "admin"


@app.command()
def add(
    name: Name,
    scope: KeyScope = "",
    kind: Kinds = None,
    url: Url = "",
    out: Out = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Make and register a key (an agent's, unless --kind says otherwise), and write its credentials file."""
    with opened(credentials) as gate:
        scope = _scope(gate, scope)
        path = _unused_path(out or _default_file(gate, scope, name))
        url = _checked(url)
        _write(gate.admin.add_key(name, scope, _kinds(kind)), path, as_json, url)


@app.command()
def token(
    name: Name, scope: KeyScope = "", kind: Kinds = None, credentials: Credentials = None, as_json: Json = False
) -> None:
    """Make a bearer token for the HTTP API (an agent's, unless --kind says otherwise). It is shown only once."""
    from callgate.web.tokens import Token

    with opened(credentials) as gate:
        made = Token.new(_scope(gate, scope))
        key = made.register(gate.admin, name, _kinds(kind))
    if as_json:
        say_json({"principal": name, "scope": made.scope, "key": key.hex(), "token": made.text()})
    else:
        say(made.text())


@app.command()
def link(
    name: Name,
    scope: KeyScope = "",
    admin: Annotated[bool, typer.Option("--admin", help="For an admin, not an approver. Needs the root key.")] = False,
    url: Annotated[str, typer.Option(envvar="CALLGATE_URL", help="The console's address.")] = "http://127.0.0.1:8780",
    root_key: RootKey = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Make one person's sign-in link to the console. It works until its key is revoked."""
    from callgate.web.tokens import Token

    url = _checked(url)
    with opened(credentials) as gate:
        if admin:
            made = Token.new(scope.strip("*")).certified(gate.connection.trust, _root(root_key), name)
            key = made.key(gate.connection.trust).public
        else:
            made = Token.new(_scope(gate, scope))
            key = made.register(gate.admin, name, ["approver"])
    if as_json:
        say_json({"principal": name, "scope": made.scope, "key": key.hex(), "link": made.link(url)})
    else:
        say(made.link(url))
        say(f"To end it: callgate keys revoke {key.hex()}" + (f" --scope {made.scope}" if made.scope else ""))


@app.command("list")
def list_keys(scope: Scope = "", credentials: Credentials = None, as_json: Json = False) -> None:
    """List the registered keys."""
    with opened(credentials) as gate:
        keys = gate.admin.keys(scope or gate.connection.credentials.scope)
    rows = [(each.principal, where or "*", sorted(each.kinds), key.hex(), each.custodian) for where, key, each in keys]
    if as_json:
        say_json([dict(zip(("principal", "scope", "kinds", "key", "custodian"), row, strict=True)) for row in rows])
    else:
        table(
            ["PRINCIPAL", "SCOPE", "KINDS", "KEY", "HELD BY"], [(*row[:2], ",".join(row[2]), *row[3:]) for row in rows]
        )


@app.command()
def rotate(
    name: Name,
    scope: KeyScope = "",
    url: Url = "",
    out: Out = None,
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Give a principal a new key of the same kinds, then revoke their old ones, tokens and sign-in links too."""
    url = _checked(url)
    with opened(credentials) as gate:
        scope = _scope(gate, scope)
        old = _keys_of(gate, scope, name)
        kinds = cast("list[KeyKind]", sorted(set().union(*old.values())))
        _write(gate.admin.add_key(name, scope, kinds), out or _default_file(gate, scope, name), as_json, url)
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
    role: CertifiedRole,
    name: Annotated[str, typer.Argument(help="What the ledger will call it.")],
    out: Annotated[Path, typer.Option(help="Where to write the credentials.")],
    scope: Annotated[str, typer.Option(help="The only scope that this admin may act in.")] = "",
    root_key: RootKey = None,
    url: Url = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Make credentials for a gate or an admin with the root key. It needs no broker, so it works offline."""
    from callgate.client import state_directory
    from callgate.client.credentials import read_credentials

    known = read_credentials(credentials) if credentials else state_directory.StateDirectory().credentials()
    root = _root(root_key)
    if url and role is CertifiedRole.gate:
        raise UsageError("a gate writes to the log itself: leave out --url")
    if scope and role is CertifiedRole.gate:
        raise UsageError("a gate serves every scope: leave out --scope")
    made = state_directory.certify(known.trust(), root, role.value, name, scope, known.address, known.prefix)
    _write(made, _unused_path(out), as_json, _checked(url))


def _root(file: Path | None) -> "SecretKey":
    from callgate.client.state_directory import StateDirectory
    from callgate.proof.keys import SecretKey

    return SecretKey.from_text((file or StateDirectory().root_key).read_text(encoding="utf-8-sig", errors="replace"))


def _kinds(chosen: list[Kind] | None) -> "list[KeyKind]":
    return [each.value for each in chosen or [Kind.agent]]


def _checked(url: str) -> str:
    from callgate.client.credentials import server_url

    return url and server_url(url)


def _scope(gate: "Gate", scope: str) -> str:
    return "" if scope == "*" else scope or gate.scope


def _keys_of(gate: "Gate", scope: str, name: str) -> dict[bytes, frozenset[str]]:
    keys = {key: each.kinds for where, key, each in gate.admin.keys(scope) if (where, each.principal) == (scope, name)}
    if not keys:
        raise UsageError(f"{name} has no key in the scope {scope or '*'}: `callgate keys list` shows who has")
    return keys


def _default_file(gate: "Gate", scope: str, name: str) -> Path:
    from callgate.client.state_directory import StateDirectory

    return StateDirectory(gate.folder).key_file(scope, name)


def _unused_path(path: Path) -> Path:
    if path.exists():
        raise UsageError(f"{path} exists: use `callgate keys rotate`, or choose another file with --out")
    return path


def _write(made: "files.Credentials", path: Path, as_json: bool, url: str) -> None:
    from msgspec.structs import replace

    from callgate.client.credentials import write_secret

    made = replace(made, address=url, prefix="") if url else made
    write_secret(path, made.text(), overwrite=True)
    key = made.signer().key.hex()
    if as_json:
        say_json({"principal": made.principal, "scope": made.scope, "key": key, "file": str(path)})
    else:
        say(f"Wrote {path} (key {key}). Give it to {made.principal} as CALLGATE_CREDENTIALS.")
