"""Reads a policy from disk, together with the files that are applied with it."""

import os
from pathlib import Path

from callgate.files import read_text
from callgate.policy.contract_bindings import files_named
from callgate.policy.rulings import PolicySource


def read_policy(path: str | Path) -> PolicySource:
    """Read a policy and the contracts that it names. `load` reports a missing contract, with its line."""
    path = Path(path)
    text = read_text(path)
    beside = {name: path.parent / name for name in files_named(text, path.name)}
    return PolicySource(
        text, path.name, {name: read_text(file) for name, file in beside.items() if os.path.isfile(file)}
    )


def own_files(state: Path, policy: Path | None = None, source: PolicySource | None = None) -> list[str]:
    """The paths that tools must not write, because an agent that could would write its own rules."""
    own = [state, policy, *(policy.parent / file for file in source.files)] if policy and source else [state]
    return sorted({str(form) for path in own for form in (path.absolute(), path.resolve())})
