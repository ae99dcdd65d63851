"""`callgate policy`: checking and applying."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.options import Credentials, Json, opened
from callgate.cli.output import problems_as_json, say, say_json
from callgate.errors import UsageError

app = typer.Typer(help="Draft, check, test and apply a policy.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(help="The policy, in YAML.")]


@app.command()
def check(file: File = Path("policy.yaml"), as_json: Json = False) -> None:
    """Load a policy and type-check every condition, without applying it."""
    from callgate.client.policy_file import read_policy
    from callgate.policy.load import load

    with problems_as_json(as_json):
        policy = load(read_policy(file))
    counts = {"principals": len(policy.principals), "tools": len(policy.tools), "limits": len(policy.limits)}
    if as_json:
        say_json({"ok": True, "name": policy.name, **counts})
    else:
        say(f"{file} loads: {policy.name} ({', '.join(f'{what}: {count}' for what, count in counts.items())})")


@app.command()
def apply(
    file: File,
    scope: Annotated[str, typer.Option(help="Default: every scope that has no policy of its own.")] = "",
    credentials: Credentials = None,
    as_json: Json = False,
) -> None:
    """Put a policy in force. One that does not load leaves the old one."""
    from callgate.client.admin import Admin
    from callgate.client.policy_file import own_files, read_policy
    from callgate.client.state_directory import StateDirectory
    from callgate.policy.load import load

    source = read_policy(file)
    name, beside = load(source).name, StateDirectory(file.parent / ".callgate")
    if not (credentials or os.environ.get("CALLGATE_DIR") or StateDirectory().exists()) and beside.exists():
        raise UsageError(
            f"there is no deployment here, but there is one beside {file}: run this in {beside.path.parent}, "
            f"or set CALLGATE_DIR={shlex.quote(str(beside.path))}"
        )
    with opened(credentials, create=True) as gate:
        scope = scope or gate.connection.credentials.scope
        protect = own_files(credentials.expanduser() if credentials else gate.folder, file, source)
        changed = Admin(gate.connection, protect).apply(source, scope)
    if as_json:
        say_json({"name": name, "scope": scope, "changed": changed})
    else:
        say(f"{name} is {'now' if changed else 'already'} the {f'policy of {scope}' if scope else 'default policy'}.")
