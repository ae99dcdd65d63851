"""Opens the deployment for a proxy or a hook. A client starts them in any folder, so the current one is not used."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from callgate.client.admin import Admin
from callgate.client.gate import Gate, connect
from callgate.client.policy_file import own_files, read_policy
from callgate.client.state_directory import StateDirectory
from callgate.errors import CallgateError, UsageError
from callgate.policy.load import load
from callgate.policy.policy import Policy
from callgate.policy.rulings import PolicySource


class NoPolicy(UsageError):
    """There is no policy to decide by. Each command adds its own advice on how to get one."""


@dataclass
class Setup:
    """The open gate of a proxy or a hook, with the paths that it was opened from."""

    gate: Gate
    folder: Path  # where the proxies and hooks of one deployment keep what they share
    credentials: Path | None = None
    file: Policy | None = None  # with credentials: a copy of the policy, which decides nothing

    def policy(self) -> Policy:
        """The policy in force, as far as this process can know it."""
        if self.file:
            return self.file
        try:
            policy = self.gate.connection.policy(self.gate.scope)
        except CallgateError as error:
            if not self.credentials:
                raise
            raise UsageError(f"cannot read the policy in force ({error}): give a copy with --policy") from None
        if not policy:
            raise NoPolicy("there is no policy yet")
        return policy

    def principal(self, name: str | None) -> str:
        if self.credentials:
            return self.gate.principal(name)
        policy = self.policy()
        names = sorted(policy.principals)
        if name in names:
            return str(name)
        # A principal who can only approve is never the default caller.
        callers = [each for each in names if any(policy.could_allow(policy.principals[each], t) for t in policy.tools)]
        if name is None and len(callers or names) == 1:
            return (callers or names)[0]
        raise UsageError(f"say with --as which of the policy's principals acts: {', '.join(names) or 'it has none'}")


def open_setup(policy: Path | None, credentials: Path | None, scope: str = "", takes_edits: bool = True) -> Setup:
    """Connect to the deployment and, without credentials, apply the policy file to it.

    Without `takes_edits`, the file is applied only where there is no policy yet.
    """
    policy, credentials = (path and path.expanduser().absolute() for path in (policy, credentials))
    if policy and not policy.exists():
        raise NoPolicy(f"there is no policy at {policy}")
    beside = policy or credentials
    directory = StateDirectory(beside.parent / ".callgate" if beside and not os.environ.get("CALLGATE_DIR") else None)
    if credentials:
        gate = connect(credentials=credentials, scope=scope or None)
        return Setup(gate, directory.path, credentials, load(read_policy(policy)) if policy else None)
    if not policy and not directory.exists():
        raise NoPolicy("there is no policy yet")
    source = read_policy(policy) if policy else None
    name = load(source).name if source else ""
    gate = connect(directory=directory.path, scope=scope or None)
    if policy and source:
        try:
            edited = _check_replacement(gate, source, name, scope, policy, takes_edits)
            Admin(gate.connection, own_files(directory.path, policy, source)).apply(
                source, scope, only_if_new=not edited
            )
        except BaseException:
            gate.close()
            raise
    return Setup(gate, directory.path)


def _check_replacement(gate: Gate, source: PolicySource, name: str, scope: str, path: Path, takes_edits: bool) -> bool:
    """Raise unless the file may replace the policy in force.

    A new edition of a policy may replace the old one. A different policy may not, because it would change the rules of
    the other proxies and hooks. Returns True if the policy in force came from this same file: an earlier text in it is
    then an edit that was undone, and not a stale copy.
    """
    known = gate.connection.view(gate.connection.partition(gate.scope)).scope(scope)
    if known.is_in_force(source) or not (current := known.policy):
        return False
    words = ["callgate", "policy", "apply", str(path), *(["--scope", scope] if scope else [])]
    command = f"CALLGATE_DIR={shlex.quote(str(gate.folder))} {shlex.join(words)}"
    applied = known.policy_source()
    edited = gate.connection.is_embedded and str(path) in applied.protect
    if not edited and (applied.file, current.name) != (source.file, name):
        raise UsageError(
            f"{gate.folder} is governed by another policy: {current.name} ({applied.file}). Give all of one client's "
            "proxies and hooks one policy file, keep unrelated policies in separate folders, "
            f"or replace it with: {command}"
        )
    if not takes_edits:
        raise UsageError(f"{path} is not the policy in force. If the change is yours, apply it with: {command}")
    if not edited and known.was_ever_in_force(source):
        raise UsageError(f"{path} was in force before and has since been replaced. To go back to it, run: {command}")
    return edited
